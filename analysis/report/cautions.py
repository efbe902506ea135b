from analysis.caveats import if_generated as if_generated  # noqa: F401  # FORWARD
