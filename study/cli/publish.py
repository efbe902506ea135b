from study.cli.share import PUBLISH as PUBLISH  # noqa: F401  # FORWARD
