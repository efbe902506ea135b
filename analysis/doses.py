from analysis.floors import best_floor  # FORWARD
from analysis.floors import floor_of as floor_of  # noqa: F401  # FORWARD
from analysis.ladders import Lines as Lines  # noqa: F401  # FORWARD
from analysis.ladders import Reading as Reading  # noqa: F401  # FORWARD


def named_floor(metric, arm):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201  # FORWARD
    return (floor.title, floor.value) if (floor := best_floor(metric, arm)) else None
