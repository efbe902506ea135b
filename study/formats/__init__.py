"""From the token store to batches: input formats, masking, and each objective's view."""
