"""Runs a sweep's seeds in stages that are fixed beforehand, until its primary measure is settled.

Each stage is a launch of its own: a SLURM array, or a W&B sweep. Without `slurm.wait`, a command
submits one stage.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from analysis.results import standing_now
from analysis.stages import FEWEST_SEEDS, FIRST_STAGE, StageState, Standing, stage_sizes
from analysis.sweeps import Manifest, Stages, Sweep
from study.errors import StudyError
from study.launch.history import past_of, scored_seeds
from study.launch.manifest import earlier_manifest, fixed_stages, next_manifest
from study.launch.sweeps import PlannedSweep


@dataclass(frozen=True)
class CurrentStage:
    """The stage that a sweep has come to."""

    whole: PlannedSweep  # with every seed
    stages: Stages
    number: int  # from 0

    @property
    def sweep(self) -> PlannedSweep:
        """The sweep up to the end of this stage. A seed from --set or a co-author is in every stage."""
        later = self.stages.seeds[self.stages.sizes[self.number] :]
        return self.whole.with_seeds(seed for seed in self.whole.seeds if seed not in later)

    def standing(self) -> Standing:
        found = standing_now(next_manifest(self.sweep, self.stages))
        assert found
        return found

    def caught_up(self) -> "CurrentStage":
        """The first stage from this one on that is unfinished, or that ends the sweep."""
        is_open = self.standing().state is StageState.OPEN
        return replace(self, number=self.number + 1).caught_up() if is_open else self


def stages_for(sweep: PlannedSweep) -> Stages:
    """The sweep's stages. Once it has begun they are fixed, and its file must still agree with them."""
    way_out = "Or run it whole: leave out --until-settled, and set until_settled only in other sweeps' files."
    if not sweep.primary:
        raise StudyError(
            f"{sweep.path} has no primary measure, so nothing can say when it is settled. Name one, as in "
            f"`metric: {{name: test/token_loss, goal: minimize}}`. {way_out}"
        )
    if len(sweep.listed_seeds) < FEWEST_SEEDS:
        raise StudyError(
            f"{sweep.path} lists {len(sweep.listed_seeds)} of the {FEWEST_SEEDS} or more seeds that stages "
            f"need, and no sweep stops early before {FIRST_STAGE}. List the most that you would run, such as "
            f"ten. {way_out}"
        )
    if not {*sweep.listed_seeds} <= {*sweep.seeds}:
        raise StudyError(
            f"{sweep.path}: stages take the seeds that it lists, so --set seed does not go with them."
        )
    if not (fixed := fixed_stages(past_of(sweep)) if sweep.is_prepared() else None):
        return Stages(sweep.primary, list(sweep.listed_seeds), stage_sizes(len(sweep.listed_seeds)))
    if list(sweep.listed_seeds) != fixed.seeds:
        raise StudyError(
            f"{sweep.path}: its stages were fixed for the seeds {fixed.seeds}, and the bound holds "
            "for no others once scores have been seen. List those again, or run the new list whole, without "
            "--until-settled or until_settled; the report then marks the change."
        )
    return fixed


def current_stage(sweep: PlannedSweep) -> CurrentStage:
    """Where the sweep goes on. It never goes back behind a seed that it has run."""
    past = past_of(sweep)  # first, since this prepares the corpus that `stages_for` goes by
    stages = stages_for(sweep)
    return CurrentStage(sweep, stages, stages.holding(scored_seeds(past))).caught_up()


def standing_here(sweep: PlannedSweep) -> Standing | None:
    """Where the sweep stands under the present settings, if it has run in stages."""
    earlier = earlier_manifest(sweep) if sweep.is_prepared() else None  # `study plan` prepares no corpus
    if not (earlier and earlier.stages):
        return None
    return standing_now(next_manifest(sweep.with_seeds(earlier.seeds), earlier.stages))


def standings(manifests: Iterable[Manifest]) -> dict[str, Standing]:
    """Where each sweep that ran in stages stands, by its name."""
    staged = (each for each in manifests if isinstance(each, Sweep) and each.stages)
    return {each.name: found for each in staged if (found := standing_now(each))}
