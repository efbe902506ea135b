import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from transformers import AlbertForMaskedLM, BertForPreTraining

from study.cli.main import main
from study.probes.summary import score
from tests.probes.builders import SET_CORPUS, make_run, make_stock, prepared, refusal, run_json


def audited(capsys, *settings):
    flags = [part for setting in settings for part in ("--set", setting)]
    return {
        (entry["construction"], entry["negatives"]): {"false": entry["false_share"]}
        | {name: found["accuracy"] for name, found in entry["shortcuts"].items()}
        for entry in run_json(capsys, "audit", *SET_CORPUS, *flags)["results"]
    }


def test_the_audit_finds_the_planted_cues_and_the_leaks_of_the_papers_pairs(capsys):
    prepared()
    found = audited(capsys)
    nsp, sop = found["controlled", "random-document"], found["controlled", "swapped"]
    assert len(found) == 9  # shuffled has no faithful form
    assert nsp["overlap"] > 65 and sop["overlap"] == 50  # topics, which a swap keeps
    assert sop["bag-of-words"] > 58  # opening words that drift
    for (construction, _), scores in found.items():
        if construction == "controlled":
            assert scores["false"] == scores["majority"] == 50 and abs(scores["length"] - 50) < 6
        else:
            assert scores["majority"] == scores["false"] > 50


def test_the_audit_finds_a_length_cue_and_nothing_in_noise(capsys):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=3)) for _ in range(40)]
    sentences = [" ".join(rng.choices(words, k=size)).capitalize() + "." for size in [3, 9] * 1000]
    prepared(texts=[" ".join(sentences[at : at + 2]) for at in range(0, len(sentences), 2)])
    found = audited(capsys, "input.construction=controlled", "objective.pair=sop")
    assert list(found) == [("controlled", "swapped")] and found["controlled", "swapped"]["length"] == 100
    found = audited(capsys, "input.construction=controlled", "input.negatives=random-document")
    assert all(abs(value - 50) < 7 for value in found["controlled", "random-document"].values())


def test_the_audit_follows_the_format(capsys):
    prepared()
    found = audited(capsys, "input.format=sentence-pair", "input.negatives=random-document")
    assert abs(found["faithful", "random-document"]["false"] - 50) < 7  # no chunk is forced to be false
    assert "no pairs to audit" in refusal(capsys, "audit", "--set", "input.format=full-sentences")


def test_documents_of_one_sentence_are_named_as_the_cause(capsys):
    run = make_run(texts=[f"This is line {number}." for number in range(40)])
    assert "one sentence" in refusal(capsys, "audit", *SET_CORPUS)
    assert "two sentences" in refusal(capsys, "probe", run)


def test_probe_finds_a_runs_corpus_and_reuses_its_record_without_weights(capsys):
    run = make_run()
    command = ["probe", run, "-n", 40, "--intervention", "shuffle-words", "--intervention", "hide-shared"]
    first = run_json(capsys, *command)
    for scores in (first["own"], first["refit"], first["untrained"], first["shortcuts"]["overlap"]):
        assert list(scores) == ["nsp", "sop", "similar-document", "same-document"]
        assert scores["nsp"]["boundaries"] == 40
        assert all(0 <= each["low"] <= each["accuracy"] <= each["high"] <= 100 for each in scores.values())
    assert first["refit"] != first["untrained"]
    assert all(changed["refit"] != first["refit"] for changed in first["interventions"].values())
    assert Path(first["record"]).parent == run
    shutil.rmtree(run / "model")
    assert run_json(capsys, *command) == first
    assert main(list(map(str, command))) == 0
    assert "hide-shared: refitted head" in capsys.readouterr().out


def test_probe_reports_a_missing_head_and_refuses_rows_past_the_learned_positions(capsys):
    make_stock("albert", AlbertForMaskedLM, prepared()[0].tokenizer_folder, max_position_embeddings=48)
    found = run_json(capsys, "probe", "albert", "-n", 20, *SET_CORPUS)
    assert found["own"] is None and found["own_head"].startswith("missing") and found["refit"]["sop"]
    assert "48 positions" in refusal(capsys, "probe", "albert", *SET_CORPUS, "--set", "input.max_length=64")


def test_released_writes_its_manifest_and_drops_only_that_when_switched_off(capsys):
    make_stock("bert", BertForPreTraining, prepared()[0].tokenizer_folder)
    command = ["released", "--if-enabled", *SET_CORPUS, "--set", "released.models=bert"]
    switched_on = [*command, "--set", "released.enabled=on", "--set", "released.boundaries=20"]
    first = run_json(capsys, *switched_on)
    manifest = json.loads(Path("manifests/released.json").read_text())
    paths = [Path(manifest["shortcuts"]), Path(manifest["models"][0]["probe"])]
    floor, probed = (json.loads(path.read_text())["measures"] for path in paths)
    assert probed["own/swapped"]["size"] == 20
    assert probed["own/swapped"]["examples"] == floor["length/swapped"]["examples"]
    assert run_json(capsys, *command) == {"enabled": False}
    assert not Path("manifests/released.json").exists() and all(path.exists() for path in paths)
    shutil.rmtree("runs")
    assert run_json(capsys, *switched_on) == first


def test_intervals_cover_the_truth_when_documents_differ():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    draws = [100.0 * (rng.random(600) < rng.uniform(0.2, 1.0, 30)[clusters]) for _ in range(400)]
    covered = [found["low"] <= 60 <= found["high"] for found in (score(each, clusters) for each in draws)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)
    assert score([100, 50], [3, 3]) == {"accuracy": 75, "low": 0, "high": 100}
