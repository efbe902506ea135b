from study.training.checkpoints import Heartbeat as Pulse  # noqa: F401  # FORWARD
from study.training.checkpoints import read_heartbeat as read_pulse  # noqa: F401  # FORWARD
