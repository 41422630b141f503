"""Timestamps and durations, as trainlane stores, reads and shows them."""

import re
from datetime import datetime, timezone


def now() -> datetime:
    return datetime.now(timezone.utc)


def timestamp() -> str:
    """Return the present time as stored files hold it: ISO 8601 in UTC, to the millisecond."""
    return now().isoformat(timespec="milliseconds")


def parse(text: str) -> datetime:
    """Read an ISO 8601 time. One with no zone is in UTC.

    Python 3.10 reads no `Z`, and a fraction only if it has three or six digits.
    """
    text = re.sub(r"\.(\d+)", lambda digits: f".{digits[1][:6]:0<6}", text).replace("Z", "+00:00")
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def epoch(text: str) -> float:
    """Return an ISO 8601 time as seconds since 1970."""
    return parse(text).timestamp()


def seconds_between(start: str, end: str | None = None) -> float:
    """Return the seconds from one ISO 8601 time to another, or to the present."""
    return ((parse(end) if end else now()) - parse(start)).total_seconds()


def format_elapsed(seconds: float) -> str:
    """Show a measured duration in its two largest units: `45s`, `3m07s`, `2h05m`."""
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def format_limit(seconds: float) -> str:
    """Show a time limit exactly, as a pipeline file would give it: `90s`, `10m`, `2h`."""
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds >= size and not seconds % size:
            return f"{seconds // size:.0f}{unit}"
    return f"{round(seconds, 1):.10g}s"
