"""Statistics, tables, figures and the report, from run records alone."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.notebook import LoadedStudy


def load(folder: str | PathLike[str] = ".", *, allow_confounded: bool = False) -> "LoadedStudy":
    """The results in a workspace or a published folder, as DataFrames. See docs/notebook.md."""
    from analysis.notebook import LoadedStudy  # every command imports this file, and few need pandas

    return LoadedStudy(folder, allow_confounded=allow_confounded)
