from study.cli.probe import AUDIT as AUDIT  # noqa: F401  # FORWARD
