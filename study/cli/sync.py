from study.cli.share import SYNC as SYNC  # noqa: F401  # FORWARD
