"""The token loss in one [targets, vocabulary] tensor instead of four."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from study.model.heads import TokenHead
from study.model.products import product, weight_gradient, with_round_rows

_TARGET_MULTIPLE = 16


def summed_loss(head: TokenHead, states: Tensor, words: Tensor, targets: Tensor) -> Tensor:
    if torch.is_autocast_enabled(states.device.type):
        return functional.cross_entropy(head(states, words), targets, reduction="sum")
    return _FusedLoss.apply(head.features(states), words, head.bias, targets)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        features, context.targets = with_round_rows(features, _TARGET_MULTIPLE), len(targets)
        logits = product(features, weight, bias)
        errors = torch.softmax(logits, 1, out=logits)
        errors[len(targets) :] = 0
        rows = torch.arange(len(targets), device=targets.device)
        likelihoods = errors[rows, targets]
        errors[rows, targets] = likelihoods - 1
        context.save_for_backward(features, weight, errors)
        return -likelihoods.clamp(min=torch.finfo(errors.dtype).tiny).log().sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        features, weight, errors = context.saved_tensors
        scale = gradients[0]
        for_features = product(errors, weight.T)[: context.targets] * scale
        return for_features, weight_gradient(errors, features * scale), errors.sum(0) * scale, None
