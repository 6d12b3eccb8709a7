"""Mistakes that the user can mend, and failures that may pass by themselves."""


class UserError(ValueError):
    """Names a cause and its remedy. The command prints it without a traceback and exits with status 2."""


class MissingCode(UserError):
    """A stored model needs a class of the user's, which has not been imported."""


class Unavailable(Exception):
    """A bucket or the hub kept failing. The command exits with `STATUS`, on which the launchers restart."""

    STATUS = 75  # EX_TEMPFAIL


# By name, since the clients are optional and share no base class: the standard library's, and those of
# requests, httpx, aiohttp, gcsfs and Google's libraries.
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "Timeout", "ChunkedEncodingError", "TransportError"),
    *("ClientConnectionError", "ClientPayloadError", "ChecksumError", "RetryError"),
}
_LASTING_ERRORS = {"UserError", "BrokenPipeError", "OfflineModeIsEnabled"}
_TENSORSTORE_CODES = ("UNAVAILABLE:", "DEADLINE_EXCEEDED:", "ABORTED:")


def is_transient(error: BaseException | None) -> bool:
    """Whether the error, or its cause, is a network's or a server's, and may pass by itself."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if error is None or kinds & _LASTING_ERRORS:
        return False
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))
    return (
        isinstance(error, Unavailable)
        or bool(kinds & _NETWORK_ERRORS)
        or status in (408, 429, 500, 502, 503, 504)
        or (isinstance(error, ValueError) and str(error).startswith(_TENSORSTORE_CODES))
        or is_transient(error.__cause__)
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
