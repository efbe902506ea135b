"""Statistics as small functions over arrays."""
