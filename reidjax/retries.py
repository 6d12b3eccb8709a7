"""Tries again, with exponential backoff, what a bucket or the hub has failed to do."""

import logging
from typing import Any, NoReturn

import tenacity

from reidjax.errors import Unavailable, first_line, is_transient

ATTEMPTS, FIRST_WAIT = 7, 1.0
"""The waits double, and add up to about a minute."""


def _cause(state: Any) -> str:
    return first_line(state.outcome.exception())


def _give_up(state: Any) -> NoReturn:
    raise Unavailable(_cause(state)) from state.outcome.exception()


retried = tenacity.retry(
    # `Unavailable` has been through its attempts already.
    retry=tenacity.retry_if_exception(lambda error: is_transient(error) and type(error) is not Unavailable),
    stop=lambda state: state.attempt_number >= ATTEMPTS,
    wait=lambda state: tenacity.wait_exponential(FIRST_WAIT)(state),
    before_sleep=lambda state: logging.getLogger("reidjax").warning("trying again after: %s", _cause(state)),
    retry_error_callback=_give_up,
)
"""Decorates a function that is safe to repeat."""
