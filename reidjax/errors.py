"""The error for mistakes that the user can mend."""


class UserError(ValueError):
    """Names a cause and its remedy. The command prints it without a traceback and exits with status 2."""
