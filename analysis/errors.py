"""The error that reaches a user as one message, without a traceback."""


class AnalysisError(Exception):
    """Records or scores that cannot be analysed. The message names the file, the place and the cause."""
