from study.launch.workers import PRELOAD as PRELOAD  # noqa: F401  # FORWARD
from study.launch.workers import SECONDS_TO_SAVE_A_CHECKPOINT as SECONDS_TO_SAVE_A_CHECKPOINT  # noqa: F401  # FORWARD
from study.launch.workers import become_worker as become_worker  # noqa: F401  # FORWARD
from study.launch.workers import cores as cores  # noqa: F401  # FORWARD
from study.launch.workers import exiting_on_sigterm as exiting_on_sigterm  # noqa: F401  # FORWARD
from study.launch.workers import forking as forking  # noqa: F401  # FORWARD
