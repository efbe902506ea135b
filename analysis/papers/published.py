"""What the papers print and claim, and their arms as our settings.

Their figures are in published.csv, and are always shown as published, never as ours.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from analysis.floors import CHANCE
from analysis.measures import NSP, ORDER
from analysis.stats.verdicts import BETTER, EQUIVALENT, WORSE, Outcome

PAPERS = {
    "BERT": "Devlin et al. (2019), BERT: Pre-training of Deep Bidirectional Transformers for Language "
    "Understanding, arXiv:1810.04805",
    "RoBERTa": "Liu et al. (2019), RoBERTa: A Robustly Optimized BERT Pretraining Approach, arXiv:1907.11692",
    "ALBERT": "Lan et al. (2020), ALBERT: A Lite BERT for Self-supervised Learning of Language "
    "Representations, arXiv:1909.11942",
    "XLNet": "Yang et al. (2019), XLNet: Generalized Autoregressive Pretraining for Language Understanding, "
    "arXiv:1906.08237",
    "ELECTRA": "Clark et al. (2020), ELECTRA: Pre-training Text Encoders as Discriminators Rather Than "
    "Generators, arXiv:2003.10555",
}
# The columns of most of the papers' tables, by the name of our measure.
TASKS = {
    "squad1/f1": "SQuAD 1.1",
    "squad2/f1": "SQuAD 2.0",
    "mnli/accuracy": "MNLI-m",
    "sst2/accuracy": "SST-2",
    "race/accuracy": "RACE",
}
# No other measure has a published counterpart, the SQuAD 2.0 resplit included.
CLAIMED_ON = TASKS | {"qnli/accuracy": "QNLI", "mrpc/accuracy": "MRPC"}
# Where a paper's table has only the average, its claim is weighed on each of these tasks in it.
GLUE_AVERAGE, GLUE_TASKS = "glue/average", ("mnli/accuracy", "sst2/accuracy")


class PaperTable(NamedTuple):
    paper: str
    table: int

    def __str__(self) -> str:
        return f"{self.paper}, Table {self.table}"

    def figure(self, arm: str, measure: str) -> float | None:
        return _figures().get((self.paper, self.table, arm, measure))


@cache
def _figures() -> dict[tuple[str, int, str, str], float]:
    text = resources.files("analysis.papers").joinpath("published.csv").read_text(encoding="utf-8")
    return {
        (row["paper"], int(row["table"]), row["arm"], row["measure"]): float(row["value"])
        for row in csv.DictReader(text.splitlines())
    }


Wanted = Mapping[str, Any]  # an arm: by setting, its value or a test of it
MLM_SEGMENTS: dict[str, Any] = {"objective.token": "mlm", "input.format": "segment-pair"}
WITH_NSP = MLM_SEGMENTS | {"objective.pair_loss": True, "input.negatives": NSP}
WITH_SOP = WITH_NSP | {"input.negatives": ORDER}
NO_PAIR_LOSS = WITH_NSP | {"objective.pair_loss": False}
SENTENCE_PAIR = WITH_NSP | {"input.format": "sentence-pair"}
FULL_SENTENCES = {"objective.token": "mlm", "input.format": "full-sentences", "objective.pair_loss": False}
DOC_SENTENCES = FULL_SENTENCES | {"input.format": "doc-sentences"}
MASKED = {"objective.token": "mlm", "objective.pair_loss": False}
PERMUTED = MASKED | {"objective.token": "plm"}
CAUSAL = MASKED | {"objective.token": "clm"}
DETECTING = MASKED | {"objective.token": "rtd"}
MASKED_WITH_NSP = MASKED | {"objective.pair_loss": True, "input.negatives": NSP}
PERMUTED_WITH_NSP = MASKED_WITH_NSP | {"objective.token": "plm"}
_FULL_WIDTH = {"model.sharing": "none", "model.embedding_size": 0}
_SINGLE_TOKENS = {"masking.unit": "token"}


@dataclass(frozen=True)
class Claim:
    source: PaperTable
    says: str
    agrees: tuple[Outcome, ...]  # the verdicts that bear it out
    ours: tuple[Wanted, ...]  # the arm and its control; for a probe, the arm alone
    theirs: tuple[str, ...]  # the same, by their names in published.csv
    titles: tuple[str, ...]  # the same, for readers
    probe: str = ""  # a kind of negative; otherwise the claim is about tasks
    leaves_out: tuple[str, ...] = ()  # tasks that the claim does not cover
    unlike: str = ""  # how the paper's arms may differ from ours
    view: str = ""  # the report's view that lays out the paper's table

    def published(self) -> dict[str, float]:
        """The published gap on each of its measures; for a probe, the gap over chance."""
        gaps = {}
        for measure in [f"own/{self.probe}"] if self.probe else [*CLAIMED_ON, GLUE_AVERAGE]:
            arm, control = [*(self.source.figure(name, measure) for name in self.theirs), CHANCE][:2]
            if arm is not None and control is not None and measure not in self.leaves_out:
                gaps[measure] = round(arm - control, 2)
        return gaps

    def counterpart(self, measure: str) -> str:
        """The published measure that one of ours is set beside: itself, an average that holds it, or none."""
        fitting = [measure, GLUE_AVERAGE] if measure in GLUE_TASKS else [measure]
        return next((name for name in fitting if name in self.published()), "")


def _sharing(mode: str) -> tuple[Wanted, Wanted]:
    """A shared arm and its control at full width, since with narrow embeddings ALBERT prints other gaps."""
    return _FULL_WIDTH | {"model.sharing": mode}, _FULL_WIDTH


# fmt: off
# Wherever one arm has NSP and the other has no pair loss, the gap is that of dropping it.
CLAIMS = (
    Claim(PaperTable("BERT", 5), "NSP helps downstream tasks.", (WORSE,),
          (NO_PAIR_LOSS, WITH_NSP), ("no-nsp", "bert-base"),
          ("segment-pair without NSP", "segment-pair with NSP"),
          leaves_out=("sst2/accuracy", "mrpc/accuracy"), view="formats",
          unlike="we keep the pairs, and BERT does not say whether it did"),
    Claim(PaperTable("RoBERTa", 2), "Dropping NSP does no harm.", (BETTER, EQUIVALENT),
          (FULL_SENTENCES, WITH_NSP), ("full-sentences", "segment-pair-nsp"),
          ("full-sentences without NSP", "segment-pair with NSP"), view="formats",
          unlike="as in RoBERTa, the input format changes too"),
    Claim(PaperTable("RoBERTa", 2), "Pairs of single sentences hurt.", (WORSE,),
          (SENTENCE_PAIR, WITH_NSP), ("sentence-pair-nsp", "segment-pair-nsp"),
          ("sentence-pair with NSP", "segment-pair with NSP"), view="formats"),
    Claim(PaperTable("RoBERTa", 2), "Rows from one document do slightly better.", (BETTER,),
          (DOC_SENTENCES, FULL_SENTENCES), ("doc-sentences", "full-sentences"),
          ("doc-sentences without NSP", "full-sentences without NSP"), view="formats"),
    Claim(PaperTable("RoBERTa", 1), "Dynamic masking matches or beats static.", (BETTER, EQUIVALENT),
          ({"masking.schedule": "dynamic"}, {"masking.schedule": "static"}), ("dynamic", "static"),
          ("dynamic masking", "static masking"),
          unlike="RoBERTa's static arm has ten masks for each text (masking.copies)"),
    Claim(PaperTable("ALBERT", 5), "NSP does not teach order.", (WORSE, EQUIVALENT),
          (WITH_NSP,), ("nsp",), ("NSP",), probe=ORDER, view="cues"),
    Claim(PaperTable("ALBERT", 5), "SOP teaches order.", (BETTER,),
          (WITH_SOP,), ("sop",), ("SOP",), probe=ORDER, view="cues"),
    Claim(PaperTable("ALBERT", 5), "SOP solves NSP in part.", (BETTER,),
          (WITH_SOP,), ("sop",), ("SOP",), probe=NSP, view="cues"),
    Claim(PaperTable("ALBERT", 5), "SOP beats NSP on tasks with several sentences.", (BETTER,),
          (WITH_SOP, WITH_NSP), ("sop", "nsp"), ("SOP", "NSP"), leaves_out=("sst2/accuracy",)),
    Claim(PaperTable("ALBERT", 4), "Sharing all layers costs accuracy.", (WORSE,),
          _sharing("all"), ("all-shared-e768", "not-shared-e768"), ("sharing all layers", "no sharing"),
          view="parameters"),
    Claim(PaperTable("ALBERT", 4), "Sharing the feed-forward blocks alone costs accuracy.", (WORSE,),
          _sharing("ffn"), ("shared-ffn-e768", "not-shared-e768"),
          ("shared feed-forward blocks", "no sharing"), view="parameters"),
    Claim(PaperTable("ALBERT", 3), "Without sharing, smaller embeddings cost a little.", (WORSE,),
          ({**_FULL_WIDTH, "model.embedding_size": bool}, _FULL_WIDTH),
          ("not-shared-e128", "not-shared-e768"), ("factorized embeddings", "full-width embeddings"),
          view="parameters", unlike="ALBERT's embeddings are a sixth of its width"),
    Claim(PaperTable("XLNet", 6), "Permutation LM beats masked LM.", (BETTER,),
          (PERMUTED | _SINGLE_TOKENS, MASKED | _SINGLE_TOKENS),
          ("k6-no-span-prediction", "dae-transformer-xl"), ("permutation LM", "masked LM"),
          view="objectives"),
    Claim(PaperTable("XLNet", 6), "NSP does not help permutation LM.", (BETTER, EQUIVALENT),
          (PERMUTED, PERMUTED_WITH_NSP), ("xlnet-base-k6", "k6-with-nsp"),
          ("permutation LM without NSP", "permutation LM with NSP"), view="objectives"),
    Claim(PaperTable("BERT", 5), "Masked LM beats left-to-right LM.", (BETTER,),
          (MASKED, CAUSAL), ("no-nsp", "left-to-right-no-nsp"), ("masked LM", "causal LM"),
          unlike="BERT's causal arm attends only to the left in fine-tuning too, and ours both ways"),
    Claim(PaperTable("ELECTRA", 1), "Replaced-token detection beats masked LM.", (BETTER,),
          (DETECTING, MASKED), ("electra-base", "bert-base"), ("replaced-token detection", "masked LM"),
          unlike="ELECTRA's arms have equal FLOPs, while ours have equal tokens by default"),
)
# fmt: on
