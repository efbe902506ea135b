"""Checks of the task code against released models. They take minutes, so the test suite leaves them out.

    python tests/tasks/released_checks.py DATA [CHECK ...]

DATA is a folder as for `finetune.data`. Each check prints one JSON line; the exit status is 1 if one fails.
"""

import argparse
import json
import sys
from dataclasses import replace

import numpy as np
import torch
from tokenizers import Tokenizer

from study.tasks.catalog import get_task, locate
from study.tasks.heads import predict
from study.tasks.rows import Layout
from study.tasks.scoring import answers_at, measures_of, score_answers
from study.tasks.splits import read_split, subset
from tests.tiny import make_config

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
# Check: model, task, examples (0 is all) and the published score.
TRAINED_HEADS = {
    "distilbert-squad1": ("distilbert/distilbert-base-cased-distilled-squad", "squad1", 1000, 87.1),
    "distilbert-sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2", 0, 91.3),
}
TAGGER = "dslim/bert-base-NER"
CONLL_TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}  # or else MISC
# Check: what it changes in the `finetune` settings of `study finetune`.
FINETUNINGS = {
    "sst2": {},
    "mnli": {"eval_examples": 0},
    "squad1": {},
    "race": {},
    "squad2-resplit": {},
    **{name: {} for name in ("cola", "mrpc", "stsb", "rte", "wnut17")},
}


class TrainedHead(torch.nn.Module):
    """A transformers model with its own head, behind the interface of our TaskModel."""

    def __init__(self, name, kind):
        import transformers

        super().__init__()
        self.model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
        self.stock = transformers.AutoTokenizer.from_pretrained(name)

    def forward(self, batch):
        outputs = self.model(input_ids=batch.input_ids, attention_mask=batch.attention_mask.long())
        if "logits" in outputs:
            return outputs.logits
        return torch.stack([outputs.start_logits, outputs.end_logits], -1)

    def answers(self, task, examples, max_length=384):
        tokenizer = Tokenizer.from_str(self.stock.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        layout = Layout(tokenizer, self.stock.cls_token_id, self.stock.sep_token_id, max_length, 128)
        items = task.encode(examples, layout)
        logits = predict(self, items, self.stock.pad_token_id, 8)
        return answers_at(task.decode(examples, items, logits), None)


def summary(measure):
    """The mean with its 95% interval over examples, in which a passage is one cluster."""
    deviations = np.bincount(measure.clusters, np.array(measure.scores) - measure.value)
    half = 1.96 * np.sqrt((deviations**2).sum()) / len(measure.scores)
    bounds = {"value": measure.value, "low": measure.value - half, "high": measure.value + half}
    facts = {"trivial": measure.trivial, "split": measure.split, "size": len(measure.scores)}
    return {key: round(float(value), 2) for key, value in bounds.items()} | facts


def check_trained_head(data, model_name, task_name, size, published):
    config = make_config({"finetune.data": data})
    task = get_task(config, task_name)
    dev = subset(read_split(task, locate(config, task, "dev"), "dev"), size)
    kind = "QuestionAnswering" if task.primary == "f1" else "SequenceClassification"
    answers = TrainedHead(model_name, kind).answers(task, dev.examples)
    measures = measures_of(task, dev, [score_answers(task, dev.examples, answers)])
    scores = {metric: summary(measure) for metric, measure in measures.items()}
    return {"passed": scores[task.primary]["low"] <= published <= scores[task.primary]["high"], **scores}


def wnut17(data):
    return {f"tasks.wnut17.{split}": f"{data}/wnut17/{split}.conll.gz" for split in ("train", "dev")}


def check_tagger(data):
    """A released tagger through our decoding and scorer, and through transformers' pipeline and seqeval."""
    from seqeval.metrics import f1_score
    from transformers import pipeline

    config, head = make_config(wnut17(data)), TrainedHead(TAGGER, "TokenClassification")
    task = get_task(config, "wnut17")
    dev = subset(read_split(task, locate(config, task, "dev"), "dev"), 200)
    task.labels = [tag for _, tag in sorted(head.model.config.id2label.items())]
    gold = [
        [tag[:2] + CONLL_TYPES.get(tag[2:], "MISC") * (tag != "O") for tag in task.written(each.answers[0])]
        for each in dev.examples
    ]
    examples = [
        replace(each, answers=("\t".join(tags),)) for each, tags in zip(dev.examples, gold, strict=True)
    ]
    tagger, theirs = pipeline("ner", head.model, tokenizer=head.stock, ignore_labels=[]), []
    texts = [example.texts[0] for example in examples]
    for text, pieces in zip(texts, tagger(texts, batch_size=4), strict=True):
        by_word = {text.count("\t", 0, piece["start"]): piece["entity"] for piece in pieces[::-1]}
        theirs.append([by_word.get(word, "O") for word in range(text.count("\t") + 1)])
    ours, windowed = (head.answers(task, examples, length) for length in (384, 16))
    f1, in_windows = (
        measures_of(task, replace(dev, examples=examples), [score_answers(task, examples, answers)])["f1"]
        for answers in (ours, windowed)
    )
    same, reference = (
        sum(task.written(a) == b for a, b in zip(ours, theirs, strict=True)),
        f1_score(gold, theirs),
    )
    facts = {"f1": summary(f1), "seqeval": 100 * reference, "same": same, "in_windows": summary(in_windows)}
    return {"passed": bool(abs(f1.value - 100 * reference) < 0.01), **facts}


def check_finetuning(data, name):
    from study.model.loading import load_model
    from study.tasks.catalog import fit_to_encoder
    from study.tasks.finetune import finetune

    model = load_model(TINY_BERT)
    settings = {f"finetune.{key}": value for key, value in (FINETUNINGS[name] | {"data": data}).items()}
    settings |= wnut17(data) if name == "wnut17" else {}
    result = finetune(
        model, fit_to_encoder(make_config(settings), name, model.hidden_size, model.trained_length), name
    )
    scores = {metric: summary(measure) for metric, measure in result.measures.items()}
    primary = scores[result.details["primary"]]
    # A model this small is not expected to beat the trivial answer on these.
    verdicts = {"sst2": primary["value"] >= 79} | dict.fromkeys(("squad2-resplit", "cola", "mrpc", "rte"))
    facts = {
        key: result.details[key] for key in ("train_split", "train_size", "validation_score", "thresholds")
    }
    return {"passed": verdicts.get(name, primary["low"] > primary["trivial"]), **facts, **scores}


def main():
    checks = [*TRAINED_HEADS, "bert-ner", *FINETUNINGS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("checks", nargs="*", help=f"default: {' '.join(checks)}")
    arguments = parser.parse_args()
    failed = False
    for name in arguments.checks or checks:
        if name in TRAINED_HEADS:
            outcome = check_trained_head(arguments.data, *TRAINED_HEADS[name])
        elif name == "bert-ner":
            outcome = check_tagger(arguments.data)
        else:
            outcome = check_finetuning(arguments.data, name)
        print(json.dumps({"check": name, **outcome}), flush=True)
        failed |= outcome["passed"] is False
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
