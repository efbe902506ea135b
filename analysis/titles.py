from analysis.words import level_title as level_title  # noqa: F401  # FORWARD
