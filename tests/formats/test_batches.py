import numpy as np
import pytest

from study import registry
from study.formats.batches import Batches
from study.runs import plan_run
from study.training.data import MicroBatches
from study.training.pretrain import build_objective, pretrain
from tests.tiny import make_config, run_json


@pytest.fixture
def step_of(tiny_config, tiny_corpus):
    def build(step, settings=None):
        batches = Batches(tiny_config(settings), tiny_corpus)
        return batches.examples(step, batches.rows(step))

    return build


@pytest.mark.parametrize("name", registry.built_in(registry.FORMAT))
def test_every_format_spends_the_same_tokens_a_step(name, tiny_config, tiny_corpus):
    batches = Batches(tiny_config({"input.format": name}), tiny_corpus)
    tokens = np.array([batches.rows(step).lengths.sum() for step in range(300)])
    assert np.abs(tokens - 600).max() <= 24 and tokens.mean() == pytest.approx(600, rel=0.005)


def test_controlled_labels_are_balanced_in_every_step(step_of):
    for step in range(20):
        labels = step_of(step).labels
        assert abs(2 * labels.sum() - len(labels)) <= 1


def test_a_step_does_not_depend_on_the_steps_before_it(tiny_config, tiny_corpus, step_of):
    batches = Batches(tiny_config(), tiny_corpus)
    in_order = [batches.examples(step, batches.rows(step)) for step in range(150)]
    assert np.array_equal(in_order[149].masked_ids, step_of(149).masked_ids)
    assert not np.array_equal(in_order[149].masked_ids[:50], step_of(149, {"seed": 1}).masked_ids[:50])


def test_arms_share_what_their_factor_does_not_touch(step_of):
    control = step_of(3)
    for change in ({"objective.pair": "none"}, {"objective.token": "plm"}, {"model.sharing": "all"}):
        assert np.array_equal(step_of(3, change).masked_ids, control.masked_ids)
    assert np.array_equal(step_of(3, {"masking.unit": "span"}).tokens.ids, control.tokens.ids)
    true_pairs = [
        each.select((each.labels == 0) & (np.arange(len(each.labels)) < 10)).masked_ids
        for each in (control, step_of(3, {"objective.pair": "sop"}))
    ]
    assert np.array_equal(*true_pairs)


@pytest.mark.parametrize(
    ("schedule", "copies", "patterns"), [("static", 1, 1), ("static", 2, 2), ("dynamic", 1, 6)]
)
def test_static_masks_return_with_their_text(schedule, copies, patterns, tiny_config, tiny_corpus):
    settings = {"input.format": "doc-sentences", "masking.schedule": schedule, "masking.copies": copies}
    batches, seen = Batches(tiny_config(settings), tiny_corpus, "test"), {}
    for step in range(60):
        examples = batches.examples(step, batches.rows(step))
        for row in range(len(examples.tokens.lengths)):
            at = examples.tokens.row == row
            seen.setdefault(examples.tokens.offsets[at][1], set()).add(examples.masked_ids[at].tobytes())
    most = max(map(len, seen.values()))
    assert most == patterns if schedule == "static" else most >= patterns


def test_little_is_spent_on_padding(tiny_config, tiny_corpus):
    settings = {"input.format": "sentence-pair", "input.max_length": 128, "train.tokens_per_step": 3000}
    config = tiny_config(settings)
    packed = MicroBatches(build_objective(config, tiny_corpus), Batches(config, tiny_corpus))[0].packed
    assert packed.token_count > 0.9 * len(packed.ids)


def test_samples_are_what_the_model_gets(tiny_workspace, tiny_corpus, step_of, capsys):
    shown, examples = run_json(capsys, "samples", "-n", "6"), step_of(0)
    for row, sample in enumerate(shown):
        assert sample["input_ids"] == examples.masked_ids[examples.tokens.row == row].tolist()
        ids = list(sample["input_ids"])
        for position, true_id in sample["targets"]:
            ids[position] = true_id
        a, b = sample["segments"]
        end_of_a = sample["token_type_ids"].index(1)
        assert (tiny_corpus.decode(ids[1 : end_of_a - 1]), tiny_corpus.decode(ids[end_of_a:-1])) == (
            a["text"],
            b["text"],
        )
        assert sample["pair_label"] == (a["document"] != b["document"])


def test_samples_of_permutation_lm_keep_their_input_and_show_who_sees_whom(tiny_workspace, capsys):
    from study.cli.main import main

    (sample,) = run_json(capsys, "samples", "-n", "1", "--set", "objective.token=plm")
    assert all(sample["input_ids"][position] == true_id for position, true_id in sample["targets"])
    assert main(["samples", "-n", "2", "--set", "objective.token=plm", "--set", "objective.pair=sop"]) == 0
    text = capsys.readouterr().out
    assert "Who may see whom" in text and "B follows A" in text and "segments are swapped" in text


def test_a_continued_run_never_gets_the_text_order_of_a_run_before_it(tiny_settings, tiny_corpus):
    given = {key: value for key, value in tiny_settings.items() if key != "model.hidden_size"}

    def config(settings):
        return make_config(given | {"train.tokens": 600, "objective.pair": "none"} | settings)

    def trained(settings):
        run = plan_run(config(settings), tiny_corpus)
        run.pretrain.record(pretrain(run.config, tiny_corpus, run.folder), 1)
        return {"model.init": str(run.folder)}

    def first_rows(settings):
        return tuple(Batches(config(settings), tiny_corpus).rows(0).starts.tolist())

    parent, sibling = trained({}), trained({"masking.rate": 0.3})
    assert len({first_rows({}), first_rows(parent), first_rows(trained(parent))}) == 3
    assert first_rows(sibling) == first_rows(parent)
