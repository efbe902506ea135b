"""What to run next: each open question, with the seeds that it needs, their cost and the command."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.comparability import Reason
from analysis.contrasts import Contrast
from analysis.papers.evidence import ClaimOutcome, Evidence, claim_outcome
from analysis.report import answers, cells, claims, sentences
from analysis.report.document import Cell, Section, Table, slug
from analysis.results import Results
from analysis.stages import StageState
from analysis.stats.verdicts import SETTLED, Cause
from analysis.sweeps import Sweep
from analysis.words import counted, duration

FEWEST_SEEDS = 3  # for an interval that can be trusted
_INSTEAD: dict[Cause | Reason, str] = {
    Reason.ONE_CHECKPOINT: "a checkpoint for each seed",
    Cause.NEEDS_EXAMPLES: "more examples, or a wider margin",
    Cause.NEEDS_TOO_MANY_SEEDS: "a steadier measure, or a wider margin",
    Cause.FLOOR_UNBEATEN: "longer training, or another measure",
}
_OTHER_RUNS = "other runs, not more seeds"
_HOW_TO_READ = (
    "The seeds are a rough guess, which holds if the gap and the noise stay as they are. The time is that of "
    "the recorded runs, one after another, for every arm with its probes and tasks. Seeds that are added "
    "after a look at the scores mark a sweep as amended."
)


@dataclass(frozen=True)
class OpenQuestion:
    """A comparison that is not settled. One of a claim may have its arms in two sweeps."""

    title: str
    link: str
    row: Contrast
    sweeps: list[Sweep]
    seeds: int = 0  # in all, to settle it; 0 if no number would
    option: str = ""  # of `study sweep`

    @property
    def further_seeds(self) -> int:
        return max(self.seeds - min(len(sweep.seeds) for sweep in self.sweeps), 0)

    @property
    def needs(self) -> str:
        return counted(self.further_seeds, "more seed") if self.further_seeds else "the unfinished runs"

    @property
    def command(self) -> str:
        names = dict.fromkeys(sweep.variant_of or sweep.name for sweep in self.sweeps)
        tuned = ["--tuned"] if any(sweep.variant_of for sweep in self.sweeps) else []
        return shlex.join(["study", "sweep", *names, *tuned, *self.option.split()])

    @property
    def advice(self) -> str:
        """The command, as a terminal prints it, with what it is for in a comment."""
        time = f" ({duration(self.seconds)})" if self.seconds else ""
        gap = sentences.subtraction(self.row, "against")
        return f"{self.command}  # {self.needs}{time} might settle {gap}"

    @property
    def seconds(self) -> float:
        """How long the lacking steps of every arm would take, one after another."""
        arms = [each for sweep in self.sweeps for arm in sweep.arms for each in (arm, arm.untrained) if each]
        lacking = {}
        for arm in (arm for arm in arms if arm.runs):
            for step, path in arm.runs[0].paths.items():
                alike = [
                    r for each in arms if each.is_pretrained == arm.is_pretrained for r in each.records(step)
                ]
                count = 0 if step == "shortcuts" else max(self.seeds - len(arm.records(step)), 0)
                lacking[path] = count * cells.mean_seconds(arm.records(step) or alike)
        return sum(lacking.values())


def open_questions(results: Sequence[Results], evidence: Sequence[Evidence] = ()) -> list[OpenQuestion]:
    """Those of the sweeps' answers and of the papers' claims, the cheapest first."""
    found = [*(each for sweep in results for each in _of_a_sweep(sweep)), *_of_claims(results, evidence)]
    found.sort(key=lambda each: (not each.seeds, each.seconds or math.inf))
    titles = [each.title for each in found]
    return sorted(found, key=lambda each: titles.index(each.title))


def _of_a_sweep(results: Results) -> Iterator[OpenQuestion]:
    sweep, standing = results.sweep, results.standing
    title, link = answers.question(sweep), f"#sweep_{slug(sweep.name)}"
    rows = answers.answering(results, answers.answering_metric(results))
    rows = rows or [row for row in results.differences if _lacks_runs(row)][:1]  # nothing answers it yet
    for row in (row for row in rows if row.outcome not in SETTLED):
        seeds, option = _seeds_for(row, len(sweep.seeds))
        if standing and not standing.has_ended:  # its bound allows no other seeds than its stages'
            at = standing.stage if standing.state is StageState.OPEN else standing.stage - 1
            seeds, option = standing.stages[at], "--until-settled"
        yield OpenQuestion(title, link, row, [sweep], seeds, option)


def _of_claims(results: Sequence[Results], evidence: Sequence[Evidence]) -> Iterator[OpenQuestion]:
    """The open claims that more seeds would settle. Their own view says why the others are open."""
    sweeps = {arm.key: found.sweep for found in results for arm in found.sweep.arms}
    for items in (items for items in claims.by_claim(evidence) if items):
        row, claim = claims.most_telling(items).contrast, items[0].claim
        if row and row.verdict.cause is Cause.NEEDS_SEEDS and claim_outcome(items) is ClaimOutcome.OPEN:
            own = list(dict.fromkeys(sweeps[side.arm.key] for side in row.sides if side.arm))
            yield OpenQuestion(
                f"{claim.source.paper}: {claim.says}", "#claims", row, own, *_seeds_for(row, 0)
            )


def _lacks_runs(row: Contrast) -> bool:
    return answers.stopped_by(row, Reason.NOT_RUN, Reason.UNFINISHED, Reason.RUNS_FAILED, Reason.FAILED)


def _seeds_for(row: Contrast, listed: int) -> tuple[int, str]:
    """How many seeds a contrast needs in all, and the option that runs them."""
    if _lacks_runs(row):
        return listed, ""
    seeds = FEWEST_SEEDS if row.verdict.cause is Cause.ONE_SEED else row.verdict.facts.get("seeds")
    return (seeds, f"--seeds {seeds}") if isinstance(seeds, int) else (0, "")


def next_view(questions: Sequence[OpenQuestion]) -> Section:
    rows = []
    for each in questions:
        row, obstacle = each.row, sentences.obstacle_of(each.row)
        needs = [cells.label(each.needs), cells.time_cell(each.seconds), Cell(each.command, tone="code")]
        if not each.seeds:
            instead = _INSTEAD.get(obstacle.reason if obstacle else row.verdict.cause, _OTHER_RUNS)
            needs = [cells.label(instead, sentences.reason(row) or row.verdict.reason), *[cells.blank()] * 2]
        measure = row.metric.phrase + (", on generated text" if row.arm.generated else "")
        compared = cells.label(sentences.subtraction(row), measure if row.estimate else "")
        rows.append([Cell(each.title, link=each.link), compared, cells.difference_cell(row), *needs])
    columns = ["Question", "Compared", "Gap so far", "Needs", "Time", "Command"]
    table = Table(
        "next", "Open questions, by their cheapest comparison", columns, rows, [_HOW_TO_READ], grouped=1
    )
    said = [] if rows else ["No sweep has a comparison left open."]
    return Section("next", "What to run next", said, [table] if rows else [])
