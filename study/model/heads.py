"""The pretraining heads: one that predicts tokens, and two that classify a pair."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.model.encoder import Shape


class TokenHead(nn.Module):
    """Dense, GELU and the encoder's kind of norm, then the word embeddings, which the caller passes in."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.dense = nn.Linear(shape.hidden_size, shape.embedding_size, shape.bias)
        self.activation = nn.GELU(shape.gelu)
        self.norm = shape.make_norm(shape.embedding_size)
        self.bias = nn.Parameter(torch.zeros(shape.vocab_size))

    def forward(self, states: Tensor, words: Tensor) -> Tensor:
        """[..., width] states and [vocabulary, embedding size] words to [..., vocabulary] logits."""
        return functional.linear(self.features(states), words, self.bias).float()

    def features(self, states: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(states)))


class ClsHead(nn.Module):
    """The papers' head: one layer on the pooled [CLS] state."""

    def __init__(self, width: int, classes: int = 2) -> None:
        super().__init__()
        self.pooler = nn.Linear(width, width)
        self.classifier = nn.Linear(width, classes)

    def forward(self, first: Tensor, means: Tensor, groups: Tensor | None = None) -> Tensor:
        """Logits [rows, classes] from `first`, the [rows, width] states of [CLS]."""
        return self.classifier(torch.tanh(self.pooler(first))).float()


class SegmentsHead(nn.Module):
    """Maps the mean states of A and B to standardised u and v, and classifies [u, v, u * v].

    In training the statistics come from fixed groups of a step's rows, so they do not depend on how devices
    share the step. Evaluation uses those stored by `calibrate`, and so scores each pair alone.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, classes: int = 2) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.zeros(2, width, width))
        self.classifier = nn.Linear(3 * width, classes)
        self.register_buffer("mean", torch.zeros(2 * width))
        self.register_buffer("variance", torch.ones(2 * width))

    def forward(self, first: Tensor, means: Tensor, groups: Tensor | None = None) -> Tensor:
        """Logits [rows, classes] from [rows, 2, width] `means`. Training gives one-hot [rows, groups] too."""
        with torch.autocast(means.device.type, enabled=False):
            features = self._features(means)
            if groups is None:
                centred, variance = features - self.mean, self.variance
            else:
                averaging = groups @ (groups / groups.sum(0).clamp(min=1)).T
                centred = features - averaging @ features
                variance = averaging @ centred.square()
            u, v = (centred * torch.rsqrt(variance + 1e-5)).chunk(2, dim=1)
            return self.classifier(torch.cat([u, v, u * v], dim=1))

    @torch.no_grad()
    def calibrate(self, means: Tensor) -> None:
        """Store the statistics of these pairs for evaluation."""
        features = self._features(means).float()
        self.mean.copy_(features.mean(0))
        self.variance.copy_(features.var(0, correction=0))

    def _features(self, means: Tensor) -> Tensor:
        return torch.einsum("rsi,soi->rso", means.float(), self.maps).flatten(1)


PAIR_HEADS: dict[str, type[ClsHead] | type[SegmentsHead]] = {"cls": ClsHead, "segments": SegmentsHead}
