"""Summarize the recorded HTTP traffic between a trial's host and its model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lab.protocols.codec import count_tokens_spent, decode_request, decode_response
from lab.protocols.errors import extract_error_message
from lab.protocols.model import EndpointType, Exchange, ProtocolError

_MAX_ERROR_NOTES = 3


@dataclass(frozen=True, slots=True)
class Conversation:
    results: dict[str, str]
    """The first transmission of each tool result, by call id."""
    prompts: tuple[str, ...]
    answered: bool
    failure: str | None
    """Describes the first model response that did not complete."""
    models: frozenset[str]
    requests: int
    input_tokens: int
    output_tokens: int
    """Includes an estimate for whatever the provider did not report, as the budget does."""
    error_statuses: tuple[int, ...] = ()
    """The status of each model request after the last complete response. 200 or 0 is a truncated response."""


def read_traffic(exchanges: Sequence[Exchange]) -> Conversation:
    results: dict[str, str] = {}
    prompts: dict[str, None] = {}
    error_statuses: list[int] = []
    responses, failures, models = [], [], set()
    for number, exchange in enumerate(exchanges, 1):
        if exchange.route is not EndpointType.MODEL:
            continue
        responses.append(response := decode_response(exchange))
        if response.complete:
            error_statuses.clear()
        else:
            cause = f"failed with HTTP {exchange.status}" if exchange.status >= 300 else "got an incomplete response"
            failures.append(f"model request {number} {cause}")
            error_statuses.append(exchange.status)
        try:
            request = decode_request(exchange)
        except ProtocolError:
            # The gateway refused it, which counts as a failure. Its bytes are scanned like any others.
            continue
        models |= {request.model, response.model or request.model}
        prompts |= dict.fromkeys(request.prompts)
        for result in request.results:
            results.setdefault(result.call_id, result.text)
    input_tokens = sum(response.input_tokens for response in responses)
    total_tokens = sum(count_tokens_spent(exchange) for exchange in exchanges if exchange.route is EndpointType.MODEL)
    return Conversation(
        results=results,
        prompts=tuple(prompts),
        answered=len(responses) > len(failures),
        failure=failures[0] if failures else None,
        models=frozenset(models),
        requests=sum(exchange.route in (EndpointType.MODEL, EndpointType.SIDE) for exchange in exchanges),
        input_tokens=input_tokens,
        output_tokens=total_tokens - input_tokens,
        error_statuses=tuple(error_statuses),
    )


def describe_provider_errors(exchanges: Iterable[Exchange]) -> list[str]:
    """Return the status and message of the first distinct error responses. They are captured text, and so private."""
    descriptions = (
        f"A model request failed with HTTP {exchange.status}: {extract_error_message(exchange.response)}"
        for exchange in exchanges
        if exchange.route is EndpointType.MODEL and exchange.status >= 400
    )
    return list(dict.fromkeys(descriptions))[:_MAX_ERROR_NOTES]
