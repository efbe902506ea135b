"""Speed and memory beside the peers, as ratios from one run."""
