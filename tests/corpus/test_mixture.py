"""Several sources under one tokenizer, and their shares in training."""

import dataclasses
import json
import multiprocessing
import os
import pickle
import random
import signal
from pathlib import Path

import numpy as np
import pytest

from analysis.records import read_record
from study import registry
from study.config.corpus import CorpusSettings
from study.config.resolve import parse_settings, resolve
from study.corpus.mixture import sources_of
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.formats.batches import Batches, branch_step
from study.formats.mix import passes
from study.launch.sweeps import load_sweep
from study.probes.common_text import scored_on
from study.training.pretrain import pretrain
from tests.corpus.builders import json_lines, prepared, stored_documents
from tests.synthetic import documents
from tests.tiny import TINY, make_config, run_json
from tests.weights import weights_in

PROSE = documents(80)


def numbers(count):
    """Documents that share no piece with the prose, and whose sentences are much shorter."""
    generator = random.Random(0)

    def sentence():
        return " ".join(str(generator.randrange(100)) for _ in range(generator.randint(2, 4))) + " ;"

    return ["\n".join(sentence() for _ in range(generator.randint(20, 40))) for _ in range(count)]


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    sources = [json_lines(PROSE, folder / "prose.jsonl"), json_lines(numbers(40), folder / "numbers.jsonl")]
    return TINY | {"corpus.sources": list(map(str, sources))}


@pytest.fixture(scope="module")
def corpus(given):
    return prepare(make_config(given).corpus, Path(given["corpus.sources"][0]).with_name("corpora"))


def is_numbers(corpus, rows):
    """For each span, told by its text and not by the store's own account."""
    tokens = corpus.split("train").tokens
    return np.array([piece[0].isdigit() for piece in corpus.pieces(tokens[rows.starts])])


@pytest.mark.parametrize("name", registry.built_in(registry.FORMAT))
def test_each_source_gets_its_share_of_the_tokens_and_no_row_has_both(name, given, corpus):
    batches = Batches(make_config(given | {"input.format": name, "train.mix": "70/30"}), corpus)
    tokens = np.zeros(2)
    for rows in map(batches.rows, range(200)):
        of_row = np.bincount(rows.row, is_numbers(corpus, rows)) / np.bincount(rows.row)
        assert np.isin(of_row, (0, 1)).all()
        tokens += np.bincount(of_row.astype(int), rows.lengths, 2)
    assert tokens / 200 == pytest.approx([420, 180], abs=6)


@pytest.mark.parametrize("kind", registry.built_in(registry.NEGATIVE))
def test_a_negative_comes_from_its_own_source_which_says_nothing_of_the_label(kind, given, corpus):
    batches = Batches(make_config(given | {"input.negatives": kind, "train.mix": "50/50"}), corpus)
    steps = list(map(batches.rows, range(100)))
    in_numbers = [is_numbers(corpus, rows) for rows in steps]
    firsts = [each[np.diff(rows.row, prepend=-1) > 0] for each, rows in zip(in_numbers, steps, strict=True)]
    assert all(
        (each == first[rows.row]).all() for each, first, rows in zip(in_numbers, firsts, steps, strict=True)
    )
    labels = np.concatenate([rows.labels for rows in steps])
    assert labels[np.concatenate(firsts)].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("mix", "share"), [("99/1", 0.01), ("100/0", 0), ("0/100", 1)])
def test_a_share_below_one_row_a_step_is_kept(mix, share, given, corpus):
    batches = Batches(make_config(given | {"input.format": "full-sentences", "train.mix": mix}), corpus)
    found = np.concatenate([is_numbers(corpus, batches.rows(step)) for step in range(500)])
    assert found.mean() == pytest.approx(share, abs=0.003)


def test_a_branch_goes_on_from_the_trunks_place_in_each_source(given, corpus):
    settings = given | {"input.format": "doc-sentences", "train.branch_at": 0.5, "train.mix": "90/10"}
    control = make_config(settings)
    arm = dataclasses.replace(make_config(settings | {"train.mix": "30/70"}), trunk=control)
    unbranched = make_config(settings | {"train.branch_at": 0})

    def starts(config, steps):
        return [start for step in steps for start in Batches(config, corpus).rows(step).starts.tolist()]

    assert branch_step(arm) == 5 and starts(control, range(10)) == starts(unbranched, range(10))
    assert len(set(read := starts(control, range(5)) + starts(arm, range(5, 10)))) == len(read)
    assert set(starts(arm, [5])) & set(starts(control, [5]))
    sizes = [len(source.split("train").tokens) for source in sources_of(corpus)]
    assert passes(arm, corpus) == pytest.approx({"prose": 3600 / sizes[0], "numbers": 2400 / sizes[1]})


def test_a_step_is_the_same_in_any_order_and_for_part_of_its_rows(given, corpus):
    config = make_config(given | {"train.mix": "60/40", "masking.schedule": "static", "masking.copies": 2})
    in_turn, alone = Batches(config, corpus), Batches(config, pickle.loads(pickle.dumps(corpus)))
    whole = [in_turn.examples(step, in_turn.rows(step)) for step in range(150)][-1]
    rows = alone.rows(149)
    mine = np.arange(len(rows)) % 2 == 1
    part = alone.examples(149, rows.select(mine), np.flatnonzero(mine))
    assert np.array_equal(part.masked_ids, whole.select(mine).masked_ids)


def test_a_source_is_split_as_it_is_alone_and_pairs_are_probed_on_the_first(given, corpus):
    for source, path in zip(sources_of(corpus), given["corpus.sources"], strict=True):
        assert stored_documents(source, "test") == stored_documents(prepared(path, held_out=0.1), "test")
    assert scored_on(corpus, make_config(given))[0].name == "prose"


def test_a_copy_in_a_later_source_is_dropped():
    copies = [*PROSE[:10], *(f"{page} Printed from the web." for page in PROSE[10:20])]
    sources = json_lines(PROSE[:30], "a/text.jsonl"), json_lines([*copies, *PROSE[30:50]], "b/text.jsonl")
    corpus = prepare(CorpusSettings(sources=sources, vocab_size=200))
    assert {name: sum(each.values()) for name, each in corpus.sources.items()} == {"text": 30, "text-2": 20}
    with pytest.raises(StudyError, match="c.jsonl has only 0 documents.*earlier source"):
        prepare(CorpusSettings(sources=(sources[0], json_lines(copies, "c.jsonl")), vocab_size=200))


def test_a_run_has_a_held_out_loss_for_each_source(given, corpus, capsys):
    Path("params.yaml").write_text(json.dumps(given | {"train.cloze_rows": 200, "train.tokens": 12_000}))
    for mix in ("100/0", "0/100"):
        run_json(capsys, "train", f"--set=train.mix={mix}", "--set=probe.boundaries=0")
    runs = {
        each.settings["train.mix"]: each.measures
        for each in map(read_record, Path().glob("runs/*/pretrain.json"))
    }
    assert runs["100/0"]["token_loss"].examples == runs["0/100"]["token_loss"].examples
    for mix, other, name in (("100/0", "0/100", "prose"), ("0/100", "100/0", "numbers")):
        own = runs[mix][f"token_loss/{name}"]
        assert own.size == 100 and own.value < runs[other][f"token_loss/{name}"].value


@pytest.mark.slow
def test_two_processes_that_stop_and_resume_equal_one_that_does_not(given, corpus):
    def stop(point):
        if point["step"] == 4:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)

    settings = given | {"train.mix": "70/30", "train.pair_groups": 2}
    pretrain(make_config(settings | {"runtime.accumulate": 2}), corpus, Path("alone"))
    shared = make_config(settings | {"runtime.devices": 2})
    with pytest.raises(SystemExit, match="143"):
        pretrain(shared, corpus, Path("shared"), stop)
    pretrain(shared, corpus, Path("shared"))
    assert weights_in("alone").equal(weights_in("shared"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.mix": "70/30"}, "as many corpus.sources"),
        ({"train.mix": "50/30/20", "corpus.sources": "a,b"}, "there are 2"),
        ({"train.mix": "70/20", "corpus.sources": "a,b"}, "adding up to 100"),
    ],
)
def test_shares_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(StudyError, match=cause):
        make_config(settings)


def test_the_later_of_one_source_and_several_holds():
    one, several = (
        parse_settings([each], "") for each in (("corpus.source", "c"), ("corpus.sources", "a,b"))
    )
    assert resolve(one, several).corpus.named == ("a", "b") and resolve(several, one).corpus.named == ("c",)
    assert load_sweep("planted", several, {}).control.corpus.generated


def test_a_mixture_that_holds_planted_text_is_labelled_as_generated(given, corpus, tmp_path):
    sources = {"corpus.sources": [given["corpus.sources"][0], "planted"], "corpus.max_documents": 60}
    assert prepare(make_config(given | sources).corpus, tmp_path).generated and not corpus.generated
