"""Pretraining: its data, loop, checkpoints, devices and held-out scores. Start with pretrain.py."""
