"""The error that the commands show without a traceback."""


class UserError(ValueError):
    """A mistake in a file, flag or folder. The message names the place and the cure."""
