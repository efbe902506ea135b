"""Run records, and their view in W&B."""
