"""Optuna searches that give every arm the same space and budget, on validation data."""
