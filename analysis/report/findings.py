from analysis.report.answers import answer as answer  # noqa: F401  # FORWARD
