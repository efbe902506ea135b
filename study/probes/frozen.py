from study.probes.pair_heads import untrained as untrained  # noqa: F401  # FORWARD
