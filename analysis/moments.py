from analysis.measures import measure_name_at as measure_name_at  # noqa: F401  # FORWARD
from analysis.measures import step_name_at as step_name_at  # noqa: F401  # FORWARD
from analysis.measures import undated as undated  # noqa: F401  # FORWARD
