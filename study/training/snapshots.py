from study.training.checkpoints import SNAPSHOTS as SNAPSHOTS  # noqa: F401  # FORWARD
from study.training.checkpoints import discard_snapshots as discard_snapshots  # noqa: F401  # FORWARD
from study.training.checkpoints import share_of as share_of  # noqa: F401  # FORWARD
from study.training.checkpoints import step_at as step_at  # noqa: F401  # FORWARD
from study.training.checkpoints import weights_for as weights_for  # noqa: F401  # FORWARD
