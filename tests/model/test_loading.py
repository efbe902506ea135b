import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from study.errors import StudyError
from study.model.huggingface import trained_on
from study.model.loading import load_model
from study.probes.pair_heads import untrained
from tests.probes.builders import make_run, make_stock, padded_inputs, prepared


def stock(class_name, **options):
    return make_stock("stock", getattr(transformers, class_name), prepared()[0].tokenizer_folder, **options)


@pytest.mark.parametrize(
    ("class_name", "has_head"),
    [
        ("BertForPreTraining", True),
        ("BertForNextSentencePrediction", True),
        ("BertForSequenceClassification", False),  # a pooler and a two-way layer, trained on something else
        ("BertModel", False),
        ("AlbertForMaskedLM", False),
        ("RobertaForMaskedLM", False),
    ],
)
@torch.no_grad()
def test_a_folder_gives_its_own_states_and_only_a_head_that_it_holds(class_name, has_head):
    expected, model, inputs = stock(class_name).base_model, load_model("stock"), padded_inputs()
    real = inputs["attention_mask"].bool()
    torch.testing.assert_close(model.encoder(**inputs)[real], expected(**inputs).last_hidden_state[real])
    assert (model.pair_head is not None) == has_head


@pytest.mark.parametrize("class_name", ["BertModel", "RobertaModel"])
@torch.no_grad()
def test_the_untrained_twin_has_the_same_shape_and_repeatable_other_weights(class_name):
    stock(class_name)
    model, inputs = load_model("stock"), padded_inputs()
    first, second = untrained(model).encoder(**inputs), untrained(model).encoder(**inputs)
    assert torch.equal(first, second)
    assert (first - model.encoder(**inputs)).abs().max() > 0.1


@pytest.mark.parametrize("class_name", ["BertForMaskedLM", "RobertaModel"])
def test_missing_encoder_weights_are_refused_rather_than_made_up(class_name):
    stock(class_name)
    weights = load_file("stock/model.safetensors")
    kept = {key: value.clone() for key, value in weights.items() if "layer.2." not in key}
    save_file(kept, "stock/model.safetensors")
    with pytest.raises(StudyError, match="lacks 16 of its encoder's weights"):
        load_model("stock")


def test_a_folder_without_its_tokenizer_is_refused():
    stock("BertModel")
    for path in Path("stock").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(StudyError, match="Save the tokenizer"):
        load_model("stock")


def test_a_tokenizer_larger_than_the_embeddings_is_refused():
    stock("BertModel", vocab_size=50)
    with pytest.raises(StudyError, match="embeddings for 50"):
        load_model("stock")


def test_shipped_code_does_not_run_unasked(workspace):
    Path("custom").mkdir()
    Path("custom/mine.py").write_text(f"open({str(workspace / 'ran')!r}, 'w')\n")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    Path("custom/config.json").write_text(json.dumps(config))
    with pytest.raises(StudyError, match="--trust-remote-code"):
        load_model("custom")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["empty", "./absent", "a/b/c"])
def test_a_path_that_is_no_model_is_named(name):
    Path("empty").mkdir()
    with pytest.raises(StudyError, match=f"'{name}' is neither"):
        load_model(name)


def test_a_fine_tuned_checkpoint_is_not_taken_for_the_one_that_it_is_named_after():
    assert "NSP" in trained_on("google-bert/bert-base-uncased")
    assert "does not know" in trained_on("someone/bert-base-uncased-SST-2")


def test_a_run_loads_by_the_start_of_its_name_until_its_weights_are_gone():
    run = make_run()
    model = load_model(run.name[:6])
    assert (model.name, model.trained_length, model.max_positions) == (run.name, 48, None)
    assert model.special.sep not in model.tokenizer.encode("a [SEP] b", add_special_tokens=False).ids
    shutil.rmtree(run / "model")
    with pytest.raises(StudyError, match="has no weights"):
        load_model(str(run))
