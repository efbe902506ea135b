"""Which way is better on a measure, as far as its name says."""

import re

from analysis.scores.words import vocabulary, words_of

PERPLEXITIES = {"perplexity", "ppl", "pppl"}
LOSSES = {"loss", "losses", "nll", "xent", "bpb", "bpc", "mse", "rmse", "mae", "crossentropy", *PERPLEXITIES}
ERROR_RATES = {"error", "errors", "err", "wer", "cer"}
TIMES = {"time", "runtime", "duration", "latency", "seconds", "minutes", "hours"}
_LOWER = LOSSES | {"brier", "ece", "mce", "mape", "kl", "fid", "wer", "cer", "eer", "fpr", "fnr", "ter"}
_LOWER |= {"runtime", "latency"}
# These also begin the names of tasks, such as `error detection`, so they count only at the end.
_LOWER_AT_THE_END = ERROR_RATES | TIMES | {"cost", "memory", "regret", "toxicity", "divergence"}
_HIGHER = vocabulary("""
    acc accuracy auc auprc auroc bleu chrf corr correct correlation em exact f1 iou las likelihood map
    matthews mcc meteor mrr ndcg pearson pearsonr precision r2 rating recall reward rouge spearman spearmanr
    speedup success throughput uas
""")
_BENCHMARKS = vocabulary("""
    anli beir blimp boolq cb cola conll copa glue hellaswag imdb mmlu mnli mrpc mteb multirc ner nli qa qnli
    qqp race rte score snli squad sst sts stsb superglue swag wic wnli wsc xnli
""")
_TURN_IT_ROUND = vocabulary("""
    attack decrease degradation drop gap inv inverse minus neg negated negative non not reduction saved
    scale to until weight
""")
_SPLITS = vocabulary("eval val valid validation dev test train best final mean avg total")
_FILLERS = _SPLITS | vocabulary("matched mismatched m mm b v rate s sec ms h gb mb")
_GLUED = re.compile(rf"(?:{'|'.join(_SPLITS)}|log|mlm|lm|wall)(loss|ppl|err|error|time|acc|accuracy)")
_PHRASES = {
    r"\b([fr]) ([12])\b": r"\1\2",
    r"\bcross entropy\b|\bneg(ative)? log likelihood\b|\bbits per \w+": "nll",
    r"\b\w+ per (second|sec|s)\b": "throughput",
}


def terms(name: str) -> list[str]:
    """The words of a measure's name that tell what it is: `loss` alone, of `evalloss_2`."""
    text = " ".join(found[1] if (found := _GLUED.fullmatch(word)) else word for word in words_of(name))
    for phrase, term in _PHRASES.items():
        text = re.sub(phrase, term, text)
    return [word for word in text.split() if word not in _FILLERS and not word.isdecimal()]


def of_metric(name: str) -> set[bool]:
    """Whether higher is better, by a name's metrics: no answer if it has none, and both in doubt."""
    words = terms(name)
    found = {word in _HIGHER for word in words if word in _HIGHER | _LOWER}
    if _LOWER_AT_THE_END.intersection(words[-1:]):
        found.add(False)
    elif not found and _LOWER_AT_THE_END.intersection(words):
        return {True, False}
    is_turned = _TURN_IT_ROUND.intersection(words) or re.match(r"\s*(1\s*)?[-−]", name)
    return {True, False} if found and is_turned else found


def is_benchmark(name: str) -> bool:
    """Whether this is just a well-known task, or `score`. On all of them higher is better."""
    return bool(words := terms(name)) and set(words) <= _BENCHMARKS
