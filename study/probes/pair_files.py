from study.probes.minimal_pairs import read_pairs as read_pairs  # noqa: F401  # FORWARD
