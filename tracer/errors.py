"""The errors that users see."""


class CgtraceError(Exception):
    """One line: what failed, on what, and the fix."""
