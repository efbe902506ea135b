from analysis.words import level_name as level_name  # noqa: F401  # FORWARD
from analysis.words import level_title as level_title  # noqa: F401  # FORWARD
