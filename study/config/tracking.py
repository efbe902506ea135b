"""Settings of the W&B view. They are no part of any identity."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class WandbSettings:
    project: str = setting("encoder-ablation", "The W&B project.")
    entity: str = setting("", "The W&B team or user. Empty takes the account's default.")
    upload_weights: bool = setting(False, "Also upload each run's weights.")
