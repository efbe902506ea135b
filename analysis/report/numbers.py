from analysis.words import counted as counted  # noqa: F401  # FORWARD
