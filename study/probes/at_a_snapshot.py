from study.probes.during_training import score_snapshot as score_snapshot  # noqa: F401  # FORWARD
