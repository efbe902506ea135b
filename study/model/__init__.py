"""The one encoder, its heads and optimizer, and the reading of Hugging Face checkpoints."""
