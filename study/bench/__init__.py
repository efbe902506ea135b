"""Speed and memory beside the peers, as ratios from one run."""

PEERS = ("bert", "modernbert")
EVERY_PEER = (*PEERS, "modernbert-unigram")  # the last starts from word frequencies, as we do
