"""The errors that reach a user as one message, without a traceback."""


class StudyError(Exception):
    """Bad input. The message names the file, the place and the cause; the command exits with status 2."""


class NewerFormat(StudyError):
    """A stored file is from a newer release. It is not damaged, so nothing may replace it."""
