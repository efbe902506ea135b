"""Three kernels that make training quicker on a CPU. Each gives torch's result, to rounding.

- Matrix products through oneDNN. torch's default, MKL, leaves an AMD processor's AVX-512 unused.
- Attention that keeps its weights for the backward pass. torch's computes them again, to save memory that
  short rows do not need.
- The token loss in one tensor of logits instead of four.

The choice follows the processor and the shapes, never a timing, so that one machine always rounds the same
way. None of this is in encoder.py, which ships in exports and keeps to torch's public parts.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from study.model.encoder import Attention, AttentionInputs, torch_attention
from study.model.heads import TokenHead

_PROCESSOR = Path("/proc/cpuinfo")
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and _PROCESSOR.exists()
    and "AuthenticAMD" in _PROCESSOR.read_text()
)
LEAST_MULTIPLICATIONS = 2**22  # for oneDNN
# oneDNN builds a kernel for each new shape, which takes longer than a product, so rows come in multiples.
ROW_MULTIPLE = 64
TARGET_MULTIPLE = 16
MOST_KEYS = 128  # for `short_attention`


def use_cpu_kernels(module: nn.Module) -> None:
    """Give `module` our attention and, where oneDNN is faster, linear layers that use it."""
    for parent in list(module.modules()):
        if isinstance(parent, Attention) and parent.kernel is torch_attention:
            parent.kernel = short_attention
        for name, layer in list(parent.named_children()):
            if ONEDNN_IS_FASTER and type(layer) is nn.Linear and OneDnnLinear.can_replace(layer):
                setattr(parent, name, OneDnnLinear(layer))


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Whether `left @ right.T` is quicker through oneDNN."""
    return (
        ONEDNN_IS_FASTER
        and not torch.compiler.is_compiling()
        and bool(torch.backends.mkldnn.enabled)
        and left.is_cpu
        and left.dtype == torch.float32
        and left.ndim == 2
        and left.numel() * len(right) >= LEAST_MULTIPLICATIONS
        and not torch.is_autocast_enabled("cpu")
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias`, for use where no gradient is recorded."""
    if suits_onednn(left, right):
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return functional.linear(left, right, bias)


def _weight_gradient(errors: Tensor, inputs: Tensor) -> Tensor:
    """`errors.T @ inputs`. oneDNN copies a transposed left side, so the narrower one goes there."""
    if errors.shape[1] > inputs.shape[1]:
        return product(inputs.T, errors.T).T
    return product(errors.T, inputs.T)


def _pad_rows(matrix: Tensor, multiple: int = ROW_MULTIPLE) -> Tensor:
    missing = -len(matrix) % multiple
    return torch.cat([matrix, matrix.new_zeros(missing, matrix.shape[1])]) if missing else matrix


class OneDnnLinear(nn.Linear):
    """Stands in for a linear layer, whose parameters it shares."""

    def __init__(self, layer: nn.Linear) -> None:
        nn.Module.__init__(self)  # nn.Linear's would draw new weights
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.weight, self.bias, self.training = layer.weight, layer.bias, layer.training

    @staticmethod
    def can_replace(layer: nn.Linear) -> bool:
        """Whether it has no hook of a plugin's, which would be lost."""
        hooks = (
            layer._forward_pre_hooks,
            layer._forward_hooks,
            layer._backward_pre_hooks,
            layer._backward_hooks,
        )
        return not any(hooks)

    def forward(self, input: Tensor) -> Tensor:
        if suits_onednn(input, self.weight):
            return _OneDnnProduct.apply(input, self.weight, self.bias)
        return super().forward(input)


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padded = _pad_rows(inputs)
        context.save_for_backward(padded, weight)
        # A slice would be a view, which an in-place activation may not change.
        return product(padded, weight, bias).resize_(len(inputs), len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (inputs, weight), errors = context.saved_tensors, _pad_rows(gradients[0])
        for_bias = errors.sum(0) if context.needs_input_grad[2] else None
        return product(errors, weight.T)[: len(gradients[0])], _weight_gradient(errors, inputs), for_bias


def short_attention(qkv: Tensor, inputs: AttentionInputs, dropout: float) -> Tensor:
    """Our attention when training on short rows with one thread, and otherwise `torch_attention`.

    It works a head at a time, so that the weights stay in the cache, and reads queries, keys and values where
    they lie. The price is a number for each head, query and key until the backward pass.
    """
    suits = (
        not torch.compiler.is_compiling()
        and qkv.is_cpu
        and torch.get_num_threads() == 1
        and qkv.requires_grad
        and qkv.dtype == torch.float32
        and not dropout
        and inputs.places is None
        and all(bias.shape[-1] <= MOST_KEYS for bias in inputs.biases)
    )
    return _ShortAttention.apply(qkv, inputs) if suits else torch_attention(qkv, inputs, dropout)


class _ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, qkv: Tensor, inputs: AttentionInputs) -> Tensor:
        heads, scale = qkv.shape[2], qkv.shape[3] ** -0.5
        attended, kept = qkv.new_empty(len(qkv), heads, qkv.shape[3]), []
        for biases, rope, given, outputs in _by_block(inputs, qkv, attended):
            keys, by_head = biases.shape[-1], biases.expand(-1, heads, -1, -1).unbind(1)
            for head in range(heads):
                query, key, value = given[head::heads]
                if head < inputs.shape.rotary_heads:
                    query, key = _rotated(query, rope), _rotated(key, rope)
                if keys < query.shape[1]:
                    key, value = key[:, :keys], value[:, :keys]
                scores = torch.baddbmm(by_head[head], query, key.mT, alpha=scale)
                weights = torch.softmax(scores, 2, out=scores)
                outputs[head].copy_(torch.bmm(weights, value))
                kept += [query, key, value, weights]
        context.inputs, context.shape = inputs, qkv.shape
        context.save_for_backward(*kept)
        return attended.flatten(1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (_, _, heads, size), kept = context.shape, iter(context.saved_tensors)
        for_qkv, rotary_heads = gradient.new_empty(context.shape), context.inputs.shape.rotary_heads
        for _, rope, errors, found in _by_block(context.inputs, gradient.unflatten(1, (heads, -1)), for_qkv):
            inverse = rope.conj().resolve_conj()
            for head, error in enumerate(errors):
                query, key, value, weights = islice(kept, 4)
                # Scaled here, once for both the queries' and the keys' gradients.
                for_weights = torch.baddbmm(weights, error, value.mT, beta=0, alpha=size**-0.5)
                for_scores = torch.ops.aten._softmax_backward_data(for_weights, weights, 2, weights.dtype)
                parts = (
                    torch.bmm(for_scores, key),
                    torch.bmm(for_scores.mT, query),
                    torch.bmm(weights.mT, error),
                )
                for kind, (place, part) in enumerate(zip(found[head::heads], parts, strict=True)):
                    if missing := place.shape[1] - part.shape[1]:  # the query stream supplies no keys
                        part = functional.pad(part, (0, 0, 0, missing))
                    place.copy_(_rotated(part, inverse) if kind < 2 and head < rotary_heads else part)
        return for_qkv, None


def _by_block(inputs: AttentionInputs, first: Tensor, second: Tensor) -> Iterator[tuple[Any, ...]]:
    """Each block's biases and RoPE, and a [rows, length, head size] view of every head of two tensors."""
    start = 0
    for (rows, length), biases in zip(inputs.sizes, inputs.biases, strict=True):
        slots = slice(start, start := start + rows * length)
        rope = inputs.rope[slots].unflatten(0, (rows, length))
        views = (each[slots].reshape(rows, length, -1, each.shape[-1]).unbind(2) for each in (first, second))
        yield biases, rope, *views


def _rotated(vectors: Tensor, rope: Tensor) -> Tensor:
    return (vectors.view(torch.complex64) * rope).view(torch.float32)


def summed_token_loss(head: TokenHead, states: Tensor, words: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of `head` on [targets, width] `states`, summed over the targets."""
    if torch.is_autocast_enabled(states.device.type):
        return functional.cross_entropy(head(states, words), targets, reduction="sum")
    return _FusedLoss.apply(head.features(states), words, head.bias, targets)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        features, context.targets = _pad_rows(features, TARGET_MULTIPLE), len(targets)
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
        return for_features, _weight_gradient(errors, features * scale), errors.sum(0) * scale, None
