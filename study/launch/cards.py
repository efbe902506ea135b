from study.launch.gpus import Gpu as Card  # noqa: F401  # FORWARD
from study.launch.gpus import place_workers as place_workers  # noqa: F401  # FORWARD
from study.launch.gpus import try_gpus as try_cards  # noqa: F401  # FORWARD
from study.launch.gpus import worker_environments as worker_environments  # noqa: F401  # FORWARD
