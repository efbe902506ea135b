from study.cli.probe import RELEASED as RELEASED  # noqa: F401  # FORWARD
