"""Probe and shortcut records for the commands: a finished one is read, and a missing one is made first."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING

from analysis.records import Record
from study.config.schema import PAIR_PROBE, Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.probes.base import make_probe
from study.records import Step, StepResult
from study.runs import model_folder, probe_step, shortcuts_step

if TYPE_CHECKING:
    from study.model.loading import LoadedModel

log = logging.getLogger(__name__)


class ModelProbes:
    """One model's probes. It is loaded only if a record is missing, so a finished probe needs no torch."""

    def __init__(self, name: str, corpus: Corpus, config: Config, *, trust_remote_code: bool = False) -> None:
        self.name, self.corpus, self.config, self.trust_remote_code = name, corpus, config, trust_remote_code
        self.folder = model_folder(name)

    def trained(self, probe: str = PAIR_PROBE) -> Step:
        step = probe_step(self.folder, self.config, self.corpus, probe)
        if not step.is_done():  # before the model is loaded, which may take minutes
            make_probe(probe, self.config, self.corpus).check()
        return step.carry_out(lambda: self._probe(self._model, probe))

    def untrained(self, probe: str = PAIR_PROBE) -> Step:
        def work() -> StepResult:
            from study.probes.pair_heads import untrained

            return self._probe(untrained(self._model), probe)

        return probe_step(self.folder / "untrained", self.config, self.corpus, probe).carry_out(work)

    @cached_property
    def _model(self) -> "LoadedModel":
        from study.training.reloading import load_sound_model

        return load_sound_model(self.name, trust_remote_code=self.trust_remote_code)

    def _probe(self, model: "LoadedModel", probe: str) -> StepResult:
        from study.training.trainer import tune_process

        tune_process(self.config.runtime.threads)
        log.info("Probing %s: %s.", model.name, probe)
        return make_probe(probe, self.config, self.corpus).run(model)


def finished_shortcuts(corpus: Corpus, config: Config) -> Step:
    from study.probes.shortcuts import shortcuts

    return shortcuts_step(config, corpus).carry_out(lambda: shortcuts(corpus, config))


def require_pairs(record: Record) -> None:
    if not record.measures:
        cause = " ".join(record.details.get("notes", [])) or "probe.negatives is empty."
        raise StudyError(f"There are no pairs to probe. {cause}")
