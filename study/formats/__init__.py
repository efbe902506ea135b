"""From the token store to batches: rows, negatives, masks and permutation orders."""
