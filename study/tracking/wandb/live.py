from study.tracking.wandb.sync import open_view as open_view  # noqa: F401  # FORWARD
