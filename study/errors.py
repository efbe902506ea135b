"""The errors that reach a user as one message, without a traceback."""

import difflib
from collections.abc import Iterable

from analysis.errors import NewerFormat, StudyError

__all__ = ["NewerFormat", "StudyError", "suggestion"]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.6)
    return f" Did you mean '{close[0]}'?" if close else ""
