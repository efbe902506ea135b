"""Checks of the task code against released models. They take minutes, so the test suite leaves them out.

    python tests/tasks/released_checks.py DATA [CHECK ...]

DATA is a folder as for `finetune.data`. Each check prints one JSON line; the exit status is 1 if one fails.
"""

import argparse
import json
import sys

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
# Check: what it changes in the `finetune` settings of `study finetune`.
FINETUNINGS = {
    "sst2": {},
    "mnli": {"eval_examples": 0},
    "squad1": {},
    "race": {},
    "squad2-resplit": {},
    **{name: {} for name in ("cola", "mrpc", "stsb", "rte")},
}


class TrainedHead(torch.nn.Module):
    """A transformers model with its own head, behind the interface of our TaskModel."""

    def __init__(self, name, extractive):
        from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification

        super().__init__()
        kind = AutoModelForQuestionAnswering if extractive else AutoModelForSequenceClassification
        self.model, self.extractive = kind.from_pretrained(name), extractive

    def forward(self, batch):
        outputs = self.model(input_ids=batch.input_ids, attention_mask=batch.attention_mask.long())
        return (
            torch.stack([outputs.start_logits, outputs.end_logits], -1) if self.extractive else outputs.logits
        )


def summary(measure):
    """The mean with its 95% interval over examples, in which a passage is one cluster."""
    deviations = np.bincount(measure.clusters, np.array(measure.scores) - measure.value)
    half = 1.96 * np.sqrt((deviations**2).sum()) / len(measure.scores)
    bounds = {"value": measure.value, "low": measure.value - half, "high": measure.value + half}
    facts = {"trivial": measure.trivial, "split": measure.split, "size": len(measure.scores)}
    return {key: round(float(value), 2) for key, value in bounds.items()} | facts


def check_trained_head(data, model_name, task_name, size, published):
    from transformers import AutoTokenizer

    config = make_config({"finetune.data": data})
    task = get_task(config, task_name)
    dev = subset(read_split(task, locate(config, task, "dev"), "dev"), size)
    stock = AutoTokenizer.from_pretrained(model_name)
    tokenizer = Tokenizer.from_str(stock.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    items = task.encode(dev.examples, Layout(tokenizer, stock.cls_token_id, stock.sep_token_id, 384, 128))
    logits = predict(TrainedHead(model_name, task.primary == "f1"), items, stock.pad_token_id, 8)
    answers = answers_at(task.decode(dev.examples, items, logits), None)
    measures = measures_of(task, dev, [score_answers(task, dev.examples, answers)])
    scores = {metric: summary(measure) for metric, measure in measures.items()}
    return {"passed": scores[task.primary]["low"] <= published <= scores[task.primary]["high"], **scores}


def check_finetuning(data, name):
    from study.model.loading import load_model
    from study.tasks.catalog import fit_to_encoder
    from study.tasks.finetune import finetune

    model = load_model(TINY_BERT)
    settings = {f"finetune.{key}": value for key, value in (FINETUNINGS[name] | {"data": data}).items()}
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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("checks", nargs="*", help=f"default: {' '.join([*TRAINED_HEADS, *FINETUNINGS])}")
    arguments = parser.parse_args()
    failed = False
    for name in arguments.checks or [*TRAINED_HEADS, *FINETUNINGS]:
        if name in TRAINED_HEADS:
            outcome = check_trained_head(arguments.data, *TRAINED_HEADS[name])
        else:
            outcome = check_finetuning(arguments.data, name)
        print(json.dumps({"check": name, **outcome}), flush=True)
        failed |= outcome["passed"] is False
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
