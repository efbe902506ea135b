from study.probes.pair_sets import texts_of as texts_of  # noqa: F401  # FORWARD
