"""An export in transformers' classes for tasks, under its own `Trainer`."""

from pathlib import Path

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch.nn.functional import cross_entropy

from study.model.loading import load_model, load_run
from tests.probes.builders import make_run, padded_inputs, run_json
from tests.synthetic import write_corpus

SHAPES = {
    "compact": {},
    "classic": {"model.shape": "classic"},
    "modern": {"model.shape": "modern"},
    "changed parts": {
        "model.shape": "modern",
        "model.norm": "rms",
        "model.window": 2,
        "model.global_every": 2,
    },
    "shared": {"model.shape": "classic", "model.sharing": "all"},
    "half shared": {"model.sharing": "ffn", "model.embedding_size": 8},
}
TEXTS = ["the baker sold a jar.", "a fox", "the river ran past the old mill at night.", "it rained."]
LABELS = {
    hf.AutoModelForSequenceClassification: lambda n, length: {"label": n % 3},
    hf.AutoModelForTokenClassification: lambda n, length: {"labels": [-100] + [n % 3] * (length - 1)},
    hf.AutoModelForQuestionAnswering: lambda n, length: {"start_positions": 1, "end_positions": 1 + n % 2},
}


def loaded(auto, folder="out", **options):
    return auto.from_pretrained(folder, trust_remote_code=True, **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_trains_saves_and_loads_again_in_each_task_class(capsys, shape):
    run = make_run(SHAPES[shape])
    run_json(capsys, "export", run, "out")
    tokenizer, inputs = loaded(hf.AutoTokenizer), padded_inputs()
    real = inputs["attention_mask"].bool()
    for auto, labels in LABELS.items():
        hf.set_seed(0)
        is_tagging, has_spans = auto is hf.AutoModelForTokenClassification, "Question" in auto.__name__
        model = loaded(auto, num_labels=2 if has_spans else 3)
        states = model(**inputs, output_hidden_states=True).hidden_states[-1]
        torch.testing.assert_close(states[real], load_run(run).encoder(**inputs)[real], atol=1e-4, rtol=0)
        rows = [dict(each) | labels(n, len(each.input_ids)) for n, each in enumerate(map(tokenizer, TEXTS))]
        trainer = hf.Trainer(
            model,
            hf.TrainingArguments("tuned", learning_rate=0.01, max_steps=6, use_cpu=True, save_strategy="no"),
            data_collator=hf.DataCollatorForTokenClassification(tokenizer) if is_tagging else None,
            train_dataset=rows,
            eval_dataset=rows,
            processing_class=tokenizer,
        )
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        assert trainer.evaluate()["eval_loss"] < before
        trainer.save_model(auto.__name__)
        torch.testing.assert_close(loaded(auto, auto.__name__)(**inputs)[0], model.eval()(**inputs)[0])
    assert not torch.equal(load_model(auto.__name__).encoder.words, load_run(run).encoder.words)


@torch.no_grad()
def test_our_task_classes_ignore_padding_and_have_the_usual_losses(capsys):
    run_json(capsys, "export", make_run(), "out")
    inputs, labels = padded_inputs(), torch.tensor([0, 2, 1])
    model = loaded(hf.AutoModelForSequenceClassification, num_labels=3)
    output = model(**inputs, labels=labels)
    alone = model(inputs["input_ids"][2:, :6], token_type_ids=inputs["token_type_ids"][2:, :6])
    torch.testing.assert_close(alone.logits, output.logits[2:])
    torch.testing.assert_close(output.loss, cross_entropy(output.logits, labels))
    output = loaded(hf.AutoModelForSequenceClassification, num_labels=1)(**inputs, labels=labels.float())
    torch.testing.assert_close(output.loss, (output.logits[:, 0] - labels).square().mean())
    output = loaded(hf.AutoModelForQuestionAnswering)(
        **inputs, start_positions=labels, end_positions=labels + 1
    )
    both = cross_entropy(output.start_logits, labels) + cross_entropy(output.end_logits, labels + 1)
    torch.testing.assert_close(output.loss, both / 2)


BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False)
SPLIT_FIRST = pre_tokenizers.Sequence([pre_tokenizers.Digits(), BYTES])


@pytest.mark.parametrize("split", [BYTES, SPLIT_FIRST, pre_tokenizers.Metaspace()])
def test_a_mask_takes_a_words_place_with_no_space_before_or_after_it(capsys, split):
    write_corpus("text.jsonl")
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = split
    special = {f"{role}_token": f"<{role}>" for role in ("pad", "unk", "cls", "sep", "mask")}
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learner = trainers.BpeTrainer(
        vocab_size=400, special_tokens=[*special.values()], initial_alphabet=alphabet
    )
    pieces.train_from_iterator([Path("text.jsonl").read_text()], learner)
    hf.PreTrainedTokenizerFast(tokenizer_object=pieces, **special).save_pretrained("bytes")
    run_json(capsys, "export", make_run({"corpus.tokenizer": "bytes"}), "out")
    tokenizer, own = loaded(hf.AutoTokenizer), load_run(next(Path("runs").glob("*-*"))).tokenizer
    found = tokenizer.convert_ids_to_tokens(tokenizer("the <mask>. It").input_ids[1:-1])
    assert "".join(found).replace("▁", "Ġ") == "Ġthe<mask>.ĠIt"
    words = tokenizer(["the", "fox"], is_split_into_words=True).input_ids
    assert words == tokenizer("the fox").input_ids == own.encode("the fox").ids
