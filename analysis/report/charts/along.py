from analysis.report.charts.curves import loss_against_parameters as loss_against_parameters  # noqa: F401  # FORWARD
from analysis.report.charts.curves import scores_along as scores_along  # noqa: F401  # FORWARD
