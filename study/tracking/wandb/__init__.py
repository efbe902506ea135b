"""The W&B view of the records. Nothing here is needed to train, to report or to resume."""
