"""The real `datasets` client against a stand-in for the Hub on loopback."""

import json
import shutil

import pytest

from tests.corpus.builders import json_lines, prepared
from tests.hub import COMMIT, LATER_COMMIT, run_against
from tests.synthetic import documents

TEXTS = documents(12)
SUBSETS = {
    "en": {"train": [{"id": 1, "article": text} for text in TEXTS]},
    "ko": {"train": [{"article": "."}]},
}


@pytest.mark.slow
def test_a_hub_data_set_gives_the_store_of_its_documents_keeps_to_its_commit_and_names_mistakes():
    articles = "prepare --set=corpus.source=lab/articles"
    done = run_against(
        {"lab/articles": SUBSETS},
        f"{articles} --set=corpus.subset=en",
        articles,
        f"{articles} --set=corpus.subset=en --set=corpus.split=dev",
        "prepare --set=corpus.source=lab/absent",
    )
    assert done.returncode == 2 and done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert (result["name"], result["digest"]) == ("lab/articles", prepared(json_lines(TEXTS)).digest)
    subset, split, absent = (line for line in done.stderr.splitlines() if line.startswith("study: "))
    assert "'en', 'ko'" in subset and "corpus.subset" in subset
    assert "no split 'dev'. Set corpus.split to: train" in split
    assert "no file or folder lab/absent" in absent

    # The data set changes upstream, and the store is lost.
    shutil.rmtree("corpora")
    later = {"lab/articles": {"en": {"train": [{"article": text} for text in documents(12, seed=1)]}}}
    english = f"{articles} --set=corpus.subset=en"
    done = run_against(
        {"lab/articles": SUBSETS}, english, f"{english} --set=corpus.revision={LATER_COMMIT}", later=later
    )
    kept, moved = map(json.loads, done.stdout.splitlines())
    assert (kept["digest"], kept["commits"]) == (result["digest"], {"lab/articles": COMMIT})
    assert moved["digest"] != kept["digest"] and moved["commits"] == {"lab/articles": LATER_COMMIT}


@pytest.mark.slow
def test_a_hub_data_sets_column_of_splits_chooses_the_rows():
    rows = [{"text": text, "split": "train" if n < 12 else "test"} for n, text in enumerate(documents(20))]
    articles = "prepare --set=corpus.source=lab/articles"
    done = run_against(
        {"lab/articles": {"en": {"train": rows}}},
        *(
            f"{articles} --set=corpus.subset=en --set=corpus.split={split}"
            for split in ("train", "test", "all")
        ),
    )
    assert [json.loads(line)["documents_read"] for line in done.stdout.splitlines()] == [12, 8, 20], (
        done.stderr
    )
