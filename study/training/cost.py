"""The arithmetic that a run needs, counted as 2 FLOPs a multiply-add and 3 passes for training."""

from study.model.encoder import Shape


def training_flops(shape: Shape, tokens: int, squared_lengths: int, targets: int, two_streams: bool) -> int:
    """Useful matrix products only: no padding, and the vocabulary at the targets alone."""
    width, embedding = shape.hidden_size, shape.embedding_size
    slots = tokens + targets * two_streams
    blocks = slots * (4 * width**2 + 2 * width * shape.ffn_size)
    attention = 2 * width * squared_lengths * slots // max(tokens, 1)
    projection = slots * embedding * width * (shape.always_project or embedding != width)
    head = targets * embedding * (width + shape.vocab_size)
    return 6 * (shape.layers * (blocks + attention) + projection + head)
