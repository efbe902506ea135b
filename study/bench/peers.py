from study.bench.steps import PeerStep as PeerStep  # noqa: F401  # FORWARD
