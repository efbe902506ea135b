from study.cli.finetune import SCORE as SCORE  # noqa: F401  # FORWARD
