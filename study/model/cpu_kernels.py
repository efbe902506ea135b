"""Four kernels that make training quicker on a CPU. Each gives torch's result, to rounding.

- Matrix products through oneDNN. torch's default, MKL, leaves an AMD processor's AVX-512 unused, and
  without AVX-512 is still slower on a whole vocabulary.
- Attention that keeps its weights for the backward pass. torch's computes them again, to save memory that
  short rows do not need.
- A gated feed-forward block whose halves are computed apart, each padded to a width that suits the processor.
- The token loss in one tensor of logits instead of four.

The choice follows the processor and the shapes, never a timing, so that one machine always rounds the same
way. None of this is in encoder.py, which ships in exports and keeps to torch's public parts.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from study.model.encoder import (
    Attention,
    AttentionInputs,
    FeedForward,
    Gated,
    Shape,
    torch_attention,
    torch_feed_forward,
)
from study.model.heads import TokenHead

_PROCESSOR = Path("/proc/cpuinfo")
_ONEDNN_ON_AMD = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and _PROCESSOR.exists()
    and "AuthenticAMD" in _PROCESSOR.read_text()
)
ONEDNN_IS_FASTER = _ONEDNN_ON_AMD and torch.backends.cpu.get_cpu_capability() == "AVX512"
LEAST_VOCABULARY = 4096  # for oneDNN without AVX-512
LEAST_MULTIPLICATIONS = 2**22  # for oneDNN
# oneDNN builds a kernel for each new shape, which takes longer than a product, so rows come in multiples.
ROW_MULTIPLE = 64
TARGET_MULTIPLE = WIDTH_MULTIPLE = 16
MOST_KEYS = 128  # for `short_attention`
Kind = TypeVar("Kind", bound=nn.Module)


def use_cpu_kernels(module: nn.Module) -> None:
    """Give `module` our attention and gated block and, where oneDNN is faster, linear layers that use it."""
    for parent in list(module.modules()):
        if isinstance(parent, Attention) and parent.kernel is torch_attention:
            parent.kernel = short_attention
        if isinstance(parent, FeedForward) and parent.kernel is torch_feed_forward:
            parent.kernel = split_feed_forward
        for name, layer in list(parent.named_children()):
            if ONEDNN_IS_FASTER and _is_plain(layer, nn.Linear):
                setattr(parent, name, OneDnnLinear(layer))


def _is_plain(module: nn.Module, *kinds: type[Kind]) -> TypeGuard[Kind]:
    """Whether it is of one of these very classes, with no hook of a plugin's that a kernel would lose."""
    hooks = (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )
    return type(module) in kinds and not any(hooks)


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Whether `left @ right.T` is quicker through oneDNN."""
    return (
        (ONEDNN_IS_FASTER or (_ONEDNN_ON_AMD and max(right.shape) >= LEAST_VOCABULARY))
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

    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return (_OneDnnProduct.apply if suits_onednn(inputs, weight) else functional.linear)(inputs, weight, bias)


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


def split_feed_forward(block: FeedForward, inputs: Tensor) -> Tensor:
    """Our gated block when training on a CPU, and otherwise `torch_feed_forward`."""
    up, down, gate = block.up, block.down, block.activation
    if not (
        not torch.compiler.is_compiling()
        and inputs.is_cpu
        and block.training
        and all(_is_plain(layer, nn.Linear, OneDnnLinear) for layer in (up, down))
        and _is_plain(gate, Gated)
        and _is_plain(gate.activation, nn.GELU, nn.SiLU)
    ):
        return torch_feed_forward(block, inputs)
    missing = -down.in_features % WIDTH_MULTIPLE
    weights = functional.pad(up.weight.unflatten(0, (2, -1)), (0, 0, 0, missing))
    biases = (None, None) if up.bias is None else functional.pad(up.bias.view(2, -1), (0, missing))
    first, second = (_linear(inputs, *each) for each in zip(weights, biases, strict=True))
    return _linear(gate.activation(first) * second, functional.pad(down.weight, (0, missing)), down.bias)


def short_attention(qkv: Tensor, inputs: AttentionInputs, dropout: float) -> Tensor:
    """Our attention when training on short rows with one thread, and otherwise `torch_attention`.

    The price is a number for each head, query and key until the backward pass.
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
        attended, kept = qkv.new_empty(len(qkv), 1, *qkv.shape[2:]), []
        context.rope = _factors(inputs)
        for bias, rope, given, outputs in _by_block(inputs, context.rope, qkv, attended):
            query, key, value = _rotate(
                given.clone(memory_format=torch.contiguous_format), rope, inputs.shape, 1
            ).flatten(1, 2)
            if (keys := bias.shape[-1]) < query.shape[1]:
                key, value = key[:, :keys], value[:, :keys]
            scores = qkv.new_empty(*given.shape[1:4], keys).copy_(bias).flatten(0, 1)
            torch.baddbmm(scores, query, key.mT, alpha=qkv.shape[3] ** -0.5, out=scores)
            weights = torch.softmax(scores, 2, out=scores)
            outputs.copy_(torch.bmm(weights, value).view_as(outputs))
            kept += [query, key, value, weights]
        context.inputs, context.shape = inputs, qkv.shape
        context.save_for_backward(*kept)
        return attended.flatten(1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (slots, _, heads, size), kept = context.shape, iter(context.saved_tensors)
        for_qkv, gradient = gradient.new_empty(context.shape), gradient.reshape(slots, 1, heads, size)
        for _, rope, errors, found in _by_block(context.inputs, context.rope, gradient, for_qkv):
            query, key, value, weights = islice(kept, 4)
            errors, parts = errors.reshape(query.shape), gradient.new_empty(3, *query.shape)
            for_query, for_key, for_value = parts
            if (keys := key.shape[1]) < query.shape[1]:  # the query stream supplies no keys
                for_key, for_value = parts[1:].zero_()[:, :, :keys]
            # Scaled here, once for both the queries' and the keys' gradients.
            for_weights = torch.baddbmm(weights, errors, value.mT, beta=0, alpha=size**-0.5)
            for_scores = torch.ops.aten._softmax_backward_data(for_weights, weights, 2, weights.dtype)
            torch.bmm(for_scores, key, out=for_query)
            torch.bmm(for_scores.mT, query, out=for_key)
            torch.bmm(weights.mT, errors, out=for_value)
            found.copy_(_rotate(parts.view_as(found), rope, context.inputs.shape, -1))
        return for_qkv, None


def _by_block(
    inputs: AttentionInputs, rope: Tensor, first: Tensor, second: Tensor
) -> Iterator[tuple[Tensor, ...]]:
    """Each block's bias and RoPE, and its [kinds, rows, heads, length, head size] views of two tensors."""
    counts = [rows * length for rows, length in inputs.sizes]
    parts = (each.split(counts) for each in (rope, first, second))
    for (rows, length), bias, factors, *both in zip(inputs.sizes, inputs.biases, *parts, strict=True):
        views = (each.view(rows, length, *each.shape[1:]).permute(2, 0, 3, 1, 4) for each in both)
        yield bias, factors.view(rows, 1, length, rope.shape[1]), *views


def _factors(inputs: AttentionInputs) -> Tensor:
    """What `_rotate` takes: the complex RoPE or, for the modern shape, those of a feature and its partner."""
    if not (inputs.shape.modern and inputs.shape.rotary_heads):
        return inputs.rope
    cos, sin = inputs.rope.real.contiguous(), inputs.rope.imag.contiguous()
    return torch.cat([cos, cos, -sin, sin], 1)


def _rotate(qkv: Tensor, rope: Tensor, shape: Shape, direction: int) -> Tensor:
    """RoPE or its inverse, in place, on a block's queries and keys."""
    if not shape.rotary_heads:
        return qkv
    vectors = qkv[:2, :, : shape.rotary_heads]
    if shape.modern:  # it pairs feature i with i + size / 2
        cos, sin = rope.chunk(2, -1)
        partners = vectors.roll(cos.shape[-1] // 2, -1)
        vectors.mul_(cos).addcmul_(partners, sin, value=direction)
    else:
        vectors.view(torch.complex64).mul_(rope if direction > 0 else rope.conj_physical())
    return qkv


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
