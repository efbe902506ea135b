from analysis.stages import FEWEST_SEEDS as FEWEST_SEEDS  # noqa: F401  # FORWARD
from analysis.stages import FIRST_STAGE as FIRST_STAGE  # noqa: F401  # FORWARD
from analysis.stages import stage_sizes as stage_sizes  # noqa: F401  # FORWARD
