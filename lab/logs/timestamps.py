"""Converts the timestamps in logs to one format."""

from datetime import UTC, datetime

# As seconds this is in the year 5138, and as milliseconds in 1973.
_MIN_MILLISECONDS = 10**11


def normalize_timestamp(value: object) -> str | None:
    """Format `value`, an ISO 8601 string or a Unix time in seconds or milliseconds, in UTC. Return None if invalid."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment
        elif isinstance(value, int | float) and value > 0:
            moment = datetime.fromtimestamp(value / 1000 if value >= _MIN_MILLISECONDS else value, UTC)
        else:
            return None
    except (ValueError, OverflowError, OSError):
        return None
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
