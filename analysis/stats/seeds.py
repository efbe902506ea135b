from analysis.caveats import ONE_SEED as ONE_SEED  # noqa: F401  # FORWARD
from analysis.caveats import TWO_SEEDS as TWO_SEEDS  # noqa: F401  # FORWARD
from analysis.caveats import bimodal_caution as bimodal_caution  # noqa: F401  # FORWARD
from analysis.stats.crossed import error_over_examples as error_over_examples  # noqa: F401  # FORWARD
from analysis.stats.crossed import is_bimodal as is_bimodal  # noqa: F401  # FORWARD
