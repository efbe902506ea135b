import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from study.errors import StudyError
from study.tasks.catalog import fit_to_encoder, recipe_for, task_settings
from study.tasks.finetune import check_task
from study.tasks.splits import load_data
from tests.tasks.builders import config_for, sentiment_rows, squad_articles, write_json, write_table
from tests.tiny import make_config


def texts(split):
    return {example.texts for example in split.examples}


@pytest.fixture
def reviews():
    return write_table("reviews.csv", ("text", "label"), sentiment_rows(300))


def test_splits_and_subsets_depend_on_content_alone(reviews):
    backwards = write_table("backwards.csv", ("text", "label"), sentiment_rows(300)[::-1])
    first = load_data(config_for("mine", reviews, train_examples=50, eval_examples=20), "mine")
    second = load_data(config_for("mine", backwards, train_examples=50, eval_examples=20, seed=1), "mine")
    whole = load_data(config_for("mine", reviews), "mine")
    for part in ("train", "validation", "dev"):
        assert texts(getattr(first, part)) == texts(getattr(second, part)) <= texts(getattr(whole, part))
    assert [len(texts(split)) for split in (whole.train, whole.validation, whole.dev)] == [216, 24, 60]
    assert len(texts(whole.train) | texts(whole.validation) | texts(whole.dev)) == 300
    assert (first.train.name, first.dev.name, whole.dev.name) == (
        "train (subset)",
        "held-out (subset)",
        "held-out",
    )


def test_a_group_stays_in_one_split():
    rows = [(*row, f"author {number % 30}") for number, row in enumerate(sentiment_rows(300))]
    write_table("a.csv", ("text", "label", "author"), rows)
    data = load_data(make_config({"tasks.mine.train": "a.csv", "tasks.mine.group_column": "author"}), "mine")
    authors = [
        {int(each.id) % 30 for each in split.examples} for split in (data.train, data.validation, data.dev)
    ]
    assert sum(map(len, authors)) == 30


def test_validation_takes_whole_articles_and_a_short_file_is_a_subset():
    config = config_for(
        "squad1", write_json("t.json", squad_articles(25)), write_json("d.json", squad_articles(1, 1))
    )
    data = load_data(config, "squad1")
    assert len(data.validation.examples) == 18
    assert not {each.document for each in data.validation.examples} & {
        each.document for each in data.train.examples
    }
    assert (data.train.name, data.dev.name) == ("train (subset)", "dev (subset)")


def test_a_shared_paragraph_is_refused_whatever_its_title_ids_and_spacing():
    train, dev = squad_articles(3), squad_articles(1, seed=1)
    leaked = train["data"][2]["paragraphs"][1]
    dev["data"][0]["paragraphs"].append(
        {"context": leaked["context"] + "  ", "qas": [leaked["qas"][0] | {"id": "x"}]}
    )
    config = config_for("squad1", write_json("t.json", train), write_json("d.json", dev), train_examples=1)
    with pytest.raises(
        StudyError, match="t.json, article 3, paragraph 2.*also in the reported split, at d.json"
    ):
        check_task(config, "squad1")


@pytest.mark.parametrize(
    ("dev", "message"),
    [("dev-v2.0", "also in the reported split"), ("unofficial-resplit-dev", "squad2-resplit")],
)
def test_the_resplit_cannot_pass_for_squad2(shared_data, dev, message):
    folder = shared_data / "tasks/squad2"
    with pytest.raises(StudyError, match=message):
        check_task(
            config_for("squad2", folder / "unofficial-resplit-train.json.gz", folder / f"{dev}.json.gz"),
            "squad2",
        )


def test_squad2_data_that_cannot_teach_abstaining_gets_a_warning(caplog):
    train, dev = write_json("t.json", squad_articles(3)), write_json("d.json", squad_articles(1, 1, True))
    check_task(config_for("squad2", train, dev), "squad2")
    assert "only 0% of the training questions are unanswerable" in caplog.text


def test_a_dev_label_that_training_lacks_is_refused(reviews):
    dev = write_table("dev.csv", ("text", "label"), [("w1", "Good"), ("w2", "god")])
    with pytest.raises(StudyError, match="dev.csv, line 3: 'god' is not a label.*'good'"):
        check_task(config_for("mine", reviews, dev), "mine")


def test_the_demo_task_is_balanced_and_keeps_its_sentences_apart():
    data = load_data(make_config(), "rotten-tomatoes")
    assert sum(len(split.examples) for split in (data.train, data.validation, data.dev)) == 8530
    assert not data.repeated and not texts(data.dev) & (texts(data.train) | texts(data.validation))
    assert 0.45 < sum(each.answers == ("1",) for each in data.dev.examples) / len(data.dev.examples) < 0.55


def test_a_tasks_own_setting_beats_the_general_one_which_beats_the_scale():
    rates = {"finetune.learning_rate": "4e-5", "tasks.race.learning_rate": "7e-5"}
    assert recipe_for(make_config({"scale": "base"}), "sst2").learning_rate == 1e-5
    assert recipe_for(make_config({"scale": "base", **rates}), "sst2").learning_rate == 4e-5
    assert recipe_for(make_config({"scale": "base", **rates}), "race").learning_rate == 7e-5
    assert recipe_for(fit_to_encoder(make_config(rates), "sst2", 768, 512), "sst2").learning_rate == 4e-5
    assert 1e-5 < recipe_for(fit_to_encoder(make_config(), "sst2", 768, 512), "sst2").learning_rate < 1e-4


def test_the_length_follows_pretraining():
    lengths = [
        task_settings(make_config(settings), "squad1")["finetune.max_length"]
        for settings in (
            {},
            {"scale": "base"},
            {"scale": "base", "input.max_length": 64},
            {"finetune.max_length": 256},
        )
    ]
    assert lengths == [128, 384, 64, 256]


def test_identity_follows_content_and_not_paths_or_seeds(reviews):
    before = task_settings(config_for("mine", reviews), "mine")
    assert before == task_settings(config_for("mine", shutil.copy(reviews, "moved.csv"), seed=3), "mine")
    write_table(reviews, ("text", "label"), sentiment_rows(299))
    after = task_settings(config_for("mine", reviews), "mine")
    assert [key for key in before if before[key] != after[key]] == ["task.train_digest"]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sst3", {}, "Did you mean 'sst2'"),
        ("sst2", {"tasks.sst-2.train": "a.tsv"}, "write this task's name as 'sst2'"),
        ("sst2", {"tasks.sst2.train": "gone.tsv"}, "tasks.sst2.train: gone.tsv does not exist"),
        ("sst2", {"finetune.data": "."}, r"there is no sst2/train\.\*"),
        ("mine", {"tasks.mine.title": "Mine"}, "tasks.mine.train is not set"),
        ("sst2", {"model.shape": "classic", "finetune.max_length": 129}, "past the encoder's 128 learned"),
        ("sst2", {"tasks.sst2.batch_size": 0}, "tasks.sst2.batch_size must be at least 1"),
    ],
)
def test_settings_that_cannot_work(name, settings, message):
    with pytest.raises(StudyError, match=message):
        task_settings(make_config(settings), name)


def test_checking_a_task_imports_no_heavy_library():
    Path("data/SST-2").mkdir(parents=True)
    for seed, name in enumerate(("train", "dev")):
        rows = [(text, int(label == "good")) for text, label in sentiment_rows(20, seed)]
        write_table(f"data/SST-2/{name}.tsv", ("sentence", "label"), rows, "\t")
    code = (
        "import sys; from study.config.resolve import resolve as make_config;"
        "from study.tasks import catalog, finetune;"
        "config = make_config({'finetune.data': 'data'}); finetune.check_task(config, 'sst2');"
        "[catalog.task_settings(make_config(), name) for name in ('rotten-tomatoes', 'race')];"
        "sys.exit(' '.join({'torch', 'datasets', 'transformers', 'pandas'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
