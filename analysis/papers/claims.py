from analysis.floors import CHANCE as CHANCE  # noqa: F401  # FORWARD
