from analysis.papers.matching import ArmPool as Pool  # noqa: F401  # FORWARD
from analysis.papers.matching import MatchedArms as Lineup  # noqa: F401  # FORWARD
