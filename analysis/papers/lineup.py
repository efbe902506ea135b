from analysis.papers.matching import ArmPool as Pool  # noqa: F401  # FORWARD
