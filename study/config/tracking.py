"""Settings of the W&B view. They are no part of any identity."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class WandbSettings:
    project: str = setting("encoder-ablation", "The W&B project.")
    entity: str = setting("", "The W&B team or user. Empty takes the account's default.")
    examples: int = setting(
        8,
        "Rows in each run's table of examples. They hold corpus text; 0 logs none.",
        minimum=0,
        maximum=1000,
    )
    upload_weights: bool = setting(False, "Also upload each run's weights.")
    timeout_seconds: float = setting(
        30.0, "How long to wait for W&B before leaving an upload to `study sync`.", minimum=1, maximum=86400
    )
