from analysis.words import bounds as bounds  # noqa: F401  # FORWARD
from analysis.words import counted as counted  # noqa: F401  # FORWARD
from analysis.words import listed as listed  # noqa: F401  # FORWARD
from analysis.words import number as number  # noqa: F401  # FORWARD
from analysis.words import rounded_count as rounded_count  # noqa: F401  # FORWARD
