"""The error that reaches a user as one message, without a traceback."""


class StudyError(Exception):
    """Bad input. The message names the file, the place and the cause; the command exits with status 2."""
