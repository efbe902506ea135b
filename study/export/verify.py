"""Loads an export as its users will, and compares it with the run."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForPreTraining, AutoTokenizer

from study.errors import StudyError
from study.export.convert import Converted
from study.model.loading import LoadedModel, load_folder_or_hub
from study.model.network import Network

TOLERANCE = 1e-3  # float32 sums in another order; a misplaced weight shows as tenths
_PAIRS = [
    ("The first sentence sets a scene, and runs on for a while.", "Then a second one follows it!"),
    ("Naïve CAFÉ, 1984?", "Short."),
]


@torch.no_grad()
def verify(folder: Path, converted: Converted, network: Network, run: LoadedModel) -> float:
    """The largest difference in any output. The only code that this trusts is what we have just written."""
    options = {"trust_remote_code": bool(converted.code)}
    inputs = _tokenize(AutoTokenizer.from_pretrained(folder, **options), run)
    real = inputs["attention_mask"].bool()
    states = network.encoder(**inputs)
    loaded = AutoModel.from_pretrained(folder, **options)(**inputs).last_hidden_state
    logits = AutoModelForMaskedLM.from_pretrained(folder, **options)(**inputs).logits
    reloaded = load_folder_or_hub(str(folder))
    compared: dict[str, tuple[Tensor, Tensor]] = {
        "hidden states": (states[real], loaded[real]),
        "token logits": (network.token_head(states, network.words)[real], logits[real]),
        "hidden states in `study probe`": (states[real], reloaded.encoder(**inputs)[real]),
    }
    if network.pair_head is not None:
        if reloaded.pair_head is None:
            raise StudyError("The export has lost the run's pair head, so it was not written.")
        features = states[:, 0], states[:, 1:3]
        expected = network.pair_head(*features)
        compared["pair logits in `study probe`"] = expected, reloaded.pair_head(*features)
        if converted.holds_pair_head:
            compared["pair logits"] = expected, AutoModelForPreTraining.from_pretrained(folder)(**inputs)[1]
    return max(_difference(name, *outputs) for name, outputs in compared.items())


def _tokenize(tokenizer: Any, run: LoadedModel) -> dict[str, Tensor]:
    firsts, seconds = map(list, zip(*_PAIRS, strict=True))
    found = tokenizer(firsts, seconds)
    expected = run.tokenizer.encode_batch(_PAIRS)
    if found["input_ids"] != [each.ids for each in expected] or (
        found.get("token_type_ids") != [each.type_ids for each in expected]
    ):
        raise StudyError("AutoTokenizer gives other tokens than the run's tokenizer, so nothing was written.")
    return dict(tokenizer(firsts, seconds, padding=True, truncation=True, return_tensors="pt"))


def _difference(name: str, expected: Tensor, found: Tensor) -> float:
    difference = float((expected - found).abs().max())
    if not difference <= TOLERANCE:
        raise StudyError(
            f"The export's {name} differ from the run's by {difference:.2g}, so it was not written."
        )
    return difference
