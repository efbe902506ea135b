from study.cli.share import EXPORT as EXPORT  # noqa: F401  # FORWARD
