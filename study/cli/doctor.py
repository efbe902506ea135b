from study.cli.setup import remedies as remedies  # noqa: F401  # FORWARD
