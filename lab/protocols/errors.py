"""Interpret a provider's error response."""

import re

from lab.protocols.json_fields import parse_json_object
from lab.protocols.model import ProtocolError

_MAX_MESSAGE_LENGTH = 500
_TRANSIENT_STATUSES = (408, 409, 425, 429)
_REQUEST_ERROR_STATUSES = (400, 413, 422)
_ACCOUNT_ERROR = re.compile(
    rb"credit balance|insufficient[ _](?:quota|balance|credit|funds)|api[ _]key[ _](?:not valid|invalid|expired)", re.I
)


def is_transient_error(status: int) -> bool:
    """Return whether a request that failed with `status` may succeed if it is sent again unchanged."""
    return status >= 500 or status in _TRANSIENT_STATUSES


def is_permanent_error(status: int, body: bytes) -> bool:
    """Return whether no request can succeed after an error response with `status` and `body`.

    A status such as 400 is not enough: hosts recover from some by compacting the history or dropping a parameter.
    """
    return bool(_ACCOUNT_ERROR.search(body)) or not (is_transient_error(status) or status in _REQUEST_ERROR_STATUSES)


def extract_error_message(body: bytes) -> str:
    """Return the message of the error response `body`, on one line and truncated."""
    text = body.decode(errors="replace")
    try:
        document = parse_json_object(text)
    except ProtocolError:
        document = {}
    error = document.get("error")
    candidates = (error.get("message") if isinstance(error, dict) else error, *map(document.get, ("message", "detail")))
    message = next((candidate for candidate in candidates if isinstance(candidate, str) and candidate), text)
    return " ".join(message.split())[:_MAX_MESSAGE_LENGTH]
