"""Records in the format of docs/records.md, with effects that the tests choose."""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np

from analysis.sweeps import parse_manifest

KINDS = ("random-document", "similar-document", "same-document", "swapped")
BASE = {
    "corpus.digest": "c0",
    "corpus.tokenizer_digest": "t0",
    "input.format": "segment-pair",
    "input.negatives": "random-document",
    "input.boundaries": "all",
    "input.max_length": 128,
    "masking.unit": "token",
    "masking.schedule": "dynamic",
    "model.sharing": "none",
    "model.embedding_size": 0,
    "objective.token": "mlm",
    "objective.pair_loss": True,
    "train.learning_rate": 0.003,
    "train.tokens": 1_500_000,
}
UNTRAINED_KEEPS = ("corpus.digest", "corpus.tokenizer_digest", "model.sharing", "model.embedding_size")
PAIR = {
    "nsp": {},
    "none": {"objective.pair_loss": False},
    "sop": {"input.negatives": "swapped"},
}
ODD_NAMES = ["<b>a_b|c</b> & 5%", "=1+1", "[x](y) $\\frac{ #~^ 한글 é"]
ODD_TITLE = '</script><i>\'"+(window.ran=1)+"\\ {{7*7}}'
SHORTCUTS = {
    "majority": (50, 50),
    "length": (50, 50),
    "overlap": (68, 50),
    "bag-of-words": (51, 56),
    "openings": (51, 54),
}


def parsed(manifest):
    return parse_manifest(manifest, "manifest")


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def generator(*parts):
    return np.random.default_rng(int(digest(*parts), 16))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format_version": 1, **content}))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def measure(scores, examples, **fields):
    return {
        "value": float(np.mean(scores)),
        "unit": "points",
        "split": "test",
        "size": len(scores),
        "trivial": None,
        "examples": examples,
        "scores": np.round(scores, 4).tolist(),
        "clusters": [index // 3 for index in range(len(scores))],
    } | fields


def expected_loss(settings):
    if not settings["train.tokens"]:
        return 8.3
    shared = {"none": 0, "attention": 0.05, "ffn": 0.1, "all": 0.2}[settings["model.sharing"]]
    return 5.6 + 0.3 * settings["objective.pair_loss"] + 0.1 * (settings["objective.token"] == "plm") + shared


def expected_probe(settings, kind):
    if not settings["objective.pair_loss"]:
        return 55 if kind == "random-document" else 50
    return {"swapped": 75}.get(kind, 63) if kind == settings["input.negatives"] else 50


def expected_task(settings):
    return 80 - 12 * (settings["input.format"] == "sentence-pair") if settings["train.tokens"] else 60


class Workspace:
    def __init__(self, root=".", examples=600, tasks=("sst2",), task_score=expected_task, interventions=()):
        self.root, self.examples, self.tasks = Path(root), examples, tasks
        self.task_score, self.interventions = task_score, interventions

    def sweep(self, name, factor, values, fixed=None, seeds=(0, 1, 2), **fields):
        """`factor` and `values` are lists for a factorial."""
        factors = dict(zip(factor, values, strict=True)) if isinstance(factor, list) else {factor: values}
        combinations = [dict(zip(factors, c, strict=True)) for c in itertools.product(*factors.values())]
        owns = {"objective.pair": ["input.negatives", "objective.pair_loss"]}
        manifest = {
            "kind": "sweep",
            "name": name,
            "description": f"Does {' by '.join(factors)} matter?",
            "scale": "demo",
            "corpus": "movie-reviews",
            "design": "factorial" if len(factors) > 1 else "one-factor",
            "factors": [{"name": k, "values": v, "settings": owns.get(k, [k])} for k, v in factors.items()],
            "seeds": list(seeds),
            "late_seeds": [],
            "margins": {"points": 1.0, "nats": 0.02},
            "variant_of": None,
            "arms": [self.arm(levels, fixed or {}, seeds) for levels in combinations],
        } | fields
        self.save(manifest)
        return manifest

    def save(self, manifest):
        write(self.root / "manifests" / f"{digest(manifest['name'])}.json", manifest)

    def tune(self, manifest, rates):
        seeds, key = manifest["seeds"], "train.learning_rate"
        arms = [
            self.arm(arm["levels"], {key: rate}, seeds)
            | {
                "tuning": {
                    "search": "s1",
                    "space": {key: {"min": 0.001, "max": 0.01}},
                    "trials": 8,
                    "seeds": [100],
                }
            }
            for arm, rate in zip(manifest["arms"], rates, strict=True)
        ]
        for arm, rate in zip(arms, rates, strict=True):
            arm["tuning"] |= {"settings": {key: rate}, "at_edge": [key] * (rate == 0.01)}
        tuned = manifest | {"name": f"{manifest['name']}-tuned", "variant_of": manifest["name"], "arms": arms}
        self.save(tuned)
        return tuned

    def arm(self, levels, fixed, seeds):
        given = fixed | levels
        settings = BASE | PAIR[given.pop("objective.pair", "nsp")] | given
        if settings["input.format"].endswith("sentences"):
            settings |= {"input.negatives": None, "input.boundaries": None}
        untrained = {k: v if k in UNTRAINED_KEEPS else None for k, v in settings.items()} | {
            "train.tokens": 0
        }
        return {
            "name": " / ".join(map(str, levels.values())),
            "levels": levels,
            "tuning": None,
            "runs": [self.run(settings | {"seed": seed}) for seed in seeds],
            "untrained": [self.run(untrained | {"seed": seed}) for seed in seeds],
        }

    def run(self, settings):
        folder = f"runs/{digest(settings)}-code1"
        entry = {"seed": settings["seed"], "stale": False, "pretrain": f"{folder}/pretrain.json"}
        entry |= {"probe": f"{folder}/probe-p-code1.json", "shortcuts": self.shortcuts()}
        entry["tasks"] = {task: f"{folder}/task-{task}-t-code1.json" for task in self.tasks}
        if not (self.root / entry["pretrain"]).exists():
            self.pretrain(entry["pretrain"], settings)
            self.probe(entry["probe"], settings)
            for task, path in entry["tasks"].items():
                self.task(path, task, settings)
            url = f"https://wandb.ai/team/study/runs/{digest(settings)}"
            write(self.root / folder / "wandb.json", {"id": digest(settings), "url": url})
        return entry

    def record(self, path, step, settings, measures, details, curves=()):
        content = {"step": step, "name": step, "identity": "i", "code": "code1", "status": "complete"}
        content |= {"settings": settings, "measures": measures, "curves": list(curves), "details": details}
        write(self.root / path, content | {"provenance": {"finished": "2026-01-01T00:00:00Z", "seconds": 1}})

    def right(self, accuracy, examples, run):
        """0 or 100 for each example. Most of what makes an example hard is the same for every run."""
        hardness = generator(examples).random(self.examples)
        own = generator(examples, run)
        hardness = np.where(own.random(self.examples) < 0.1, own.random(self.examples), hardness)
        return 100 * (hardness < (accuracy + own.normal(0, 0.2)) / 100)

    def pairs(self, accuracy, kind, run):
        scores = (self.right(accuracy, [kind, 0], run) + self.right(accuracy, [kind, 1], run)) // 2
        return measure(scores, f"pairs-{kind}")

    def pretrain(self, path, settings):
        noise, loss = generator(settings), expected_loss(settings)
        scores = loss + generator("cloze").normal(0, 2, self.examples) + noise.normal(0, 0.05, self.examples)
        measures = {"token_loss": measure(scores + noise.normal(0, 0.002), "cloze", unit="nats")}
        curves = []
        for step in range(10, 501, 10) if settings["train.tokens"] else ():
            level = loss + 2 * np.exp(-step / 120)
            point = {"step": step, "tokens": step * 3000, "token_loss": level + noise.normal(0, 0.05)}
            if settings["objective.pair_loss"]:
                point["pair_accuracy"] = 50 + step / 40 + noise.normal(0, 2)
            curves.append(point | ({"validation_token_loss": level} if step % 100 == 0 else {}))
        details = {"steps": len(curves) * 10, "tokens": settings["train.tokens"], "predicted_tokens": 225_000}
        saved = {"none": 0, "attention": 16, "ffn": 33, "all": 49}[settings["model.sharing"]]
        details["parameters"] = 100_000 - 1000 * saved + 4096 * (settings["model.embedding_size"] or 64)
        details |= {
            "flops": 1.2e12,
            "tokens_per_row": 91.2,
            "padding_share": 0.02,
            "cross_document_share": 0.5,
        }
        details |= {"false_pair_share": 0.5, "tokens_per_second": 40_000, "precision": "fp32", "init": None}
        self.record(path, "pretrain", settings, measures, details, curves)

    def probe(self, path, settings):
        heads = ("own", "refit") if settings["objective.pair_loss"] else ("refit",)
        measures = {}
        for head, kind in itertools.product(heads, KINDS):
            measures[f"{head}/{kind}"] = self.pairs(expected_probe(settings, kind), kind, [settings, head])
            for name in self.interventions:
                measures[f"{head}/{kind}/{name}"] = self.pairs(50, kind, [settings, name]) | {
                    "examples": name
                }
        details = {
            "model": "run",
            "own_head": "segments" if "own" in heads else "none",
            "trained_on": "books",
        }
        self.record(path, "probe", {"probe.boundaries": self.examples}, measures, details)

    def shortcuts(self):
        path = "runs/shortcuts/shortcuts-s-code1.json"
        if not (self.root / path).exists():
            measures = {
                f"{name}/{kind}": self.pairs(levels[kind == "swapped"], kind, name)
                for name, levels in SHORTCUTS.items()
                for kind in KINDS
            }
            self.record(path, "shortcuts", {"probe.boundaries": self.examples}, measures, {})
        return path

    def task(self, path, task, settings):
        name = f"{task}/{'f1' if task.startswith('squad') else 'accuracy'}"
        scores = self.right(self.task_score(settings), task, settings)
        measures = {name: measure(scores, task, split="dev (subset)", trivial=50.9)}
        details = {
            "title": task.upper(),
            "primary": name,
            "train_split": "train (subset)",
            "train_size": 8000,
        }
        self.record(path, "task", {"finetune.epochs": 2}, measures, details)

    def released(self):
        models = {"bert-base": {"objective.pair_loss": True}, "albert-base": {"objective.pair_loss": False}}
        for name, settings in models.items():
            self.probe(f"runs/{name}/probe.json", BASE | settings)
        entries = [{"name": name, "probe": f"runs/{name}/probe.json"} for name in models]
        manifest = {"kind": "released", "name": "released", "corpus": "wikipedia", "models": entries}
        self.save(manifest | {"shortcuts": self.shortcuts()})

    def pair_objective(self, **options):
        return self.sweep("pair-objective", "objective.pair", list(PAIR), **options)

    def demo(self):
        no_pair = {"objective.pair": "none"}
        self.sweep("format-with-nsp", "input.format", ["segment-pair", "sentence-pair"])
        self.sweep("packing", "input.format", ["segment-pair", "full-sentences", "doc-sentences"], no_pair)
        self.sweep("token-objective", "objective.token", ["mlm", "plm"], no_pair)
        return self.pair_objective()

    def everything(self):
        self.tune(self.demo(), [0.003, 0.005, 0.01])
        self.sweep("negatives", "input.negatives", list(KINDS), {"input.boundaries": "distant"})
        self.sweep("token-objective-with-nsp", "objective.token", ["mlm", "plm"])
        self.sweep("masking", "masking.unit", ["token", "whole-word", "n-gram", "span"])
        self.sweep("masking-schedule", "masking.schedule", ["dynamic", "static"])
        self.sweep("sharing", "model.sharing", ["none", "attention", "ffn", "all"])
        self.sweep("embedding-size", "model.embedding_size", [0, 32, 16])
        self.sweep("crossed", ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]])
        self.released()
