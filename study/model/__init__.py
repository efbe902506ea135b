"""The one encoder, its heads, and its bridges to transformers."""
