"""The error that a user can mend."""


class UsageError(Exception):
    """A wrong call or setting. The command line prints the message and exits with status 2."""
