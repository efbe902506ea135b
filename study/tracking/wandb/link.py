from study.tracking.wandb.content import Link as Link  # noqa: F401  # FORWARD
