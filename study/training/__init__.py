"""The pretraining loop: optimizer, checkpoints and held-out evaluation."""
