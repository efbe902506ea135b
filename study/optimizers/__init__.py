"""The optimizers of pretraining, one in each file."""
