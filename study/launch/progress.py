from study.launch.estimate import LaunchProgress as LaunchProgress  # noqa: F401  # FORWARD
from study.launch.estimate import duration as duration  # noqa: F401  # FORWARD
