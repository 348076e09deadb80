"""The errors that users see."""


class CgtraceError(Exception):
    """One line: what failed, on what, and the fix."""


class AbsentError(CgtraceError):
    """What was named is not there, though it may yet come."""
