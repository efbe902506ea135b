"""The manual's objective that works on tokens and slots, and its task with a head of its own."""

import random
import re

import pytest

from study.formats.batches import Batches
from study.model.packed import pack
from study.tasks.finetune import finetune
from study.training.pretrain import build_objective
from tests.tasks.builders import config_for, hidden_among_filler, tiny_model
from tests.test_extending import DOCS, EXAMPLES, write
from tests.tiny import run_json

OBJECTIVE = "plugins/objectives/from_the_left.py"


def test_read_at_extra_progress_and_slots_are_as_described(tiny_config, tiny_corpus):
    write(OBJECTIVE, EXAMPLES[OBJECTIVE])
    config = tiny_config({"objective.token": "from-the-left"})
    batches = Batches(config, tiny_corpus)
    examples = batches.examples(4, batches.rows(4))
    packed = pack(examples, build_objective(config, tiny_corpus).view(examples), tiny_corpus.special)
    assert packed.ids[packed.token_slots].tolist() == examples.masked_ids.tolist()
    assert (packed.positions[packed.target_slots] + 1).tolist() == examples.tokens.positions[
        examples.is_target
    ].tolist()
    after_last = packed.token_slots[packed.extra["is_last"] == 1] + 1
    assert packed.ids[after_last].tolist() == [tiny_corpus.special.sep] * 2 * len(examples.labels)
    assert packed.extra["weight"][0] == pytest.approx(1 - 4 / 10)


def test_the_objective_passes_its_checks_and_trains(tiny_workspace, capsys):
    write(OBJECTIVE, EXAMPLES[OBJECTIVE])
    assert run_json(capsys, "train", "--set", "objective.token=from-the-left")["metrics"]["token_loss"] > 0


def test_the_task_with_its_own_head_is_learned():
    ((name, source),) = re.findall(
        r"```python\n# (\S+)\n(.*?)```", (DOCS / "tasks.md").read_text(), re.DOTALL
    )
    write(name, source)
    rng = random.Random(0)
    write("a.txt", "\n".join(hidden_among_filler(rng, "*gold", rng.randint(4, 9)) for _ in range(200)))
    measure = finetune(tiny_model(), config_for("starred", "a.txt"), "starred").measures["starred/accuracy"]
    assert measure.value > 95 and measure.trivial < 30
