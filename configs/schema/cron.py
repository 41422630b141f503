"""Cron expressions in Argo's dialect: checking one, and finding its next times."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from trainlane.configs.schema.fields import seconds

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EVERY = re.compile(r"@every ([0-9]+[smh])+")
_FIELDS = (("minute", 0, 59), ("hour", 0, 23), ("day", 1, 31), ("month", 1, 12), ("weekday", 0, 6))
_NAMES = {
    "month": ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
    "weekday": ("sun", "mon", "tue", "wed", "thu", "fri", "sat"),
}


def check_cron(cron: str) -> str:
    """Return the expression, or raise ValueError. Unlike cronsim, Argo refuses `L`, `#` and weekday 7."""
    if cron in _SHORTHANDS or _EVERY.fullmatch(cron):
        return cron
    if len(cron.split()) != len(_FIELDS):
        raise ValueError(f'{cron!r} needs five fields (minute hour day month weekday), as in "0 2 * * *"')
    for field, (name, lowest, highest) in zip(cron.lower().split(), _FIELDS, strict=True):
        numbers = {word: str(n) for n, word in enumerate(_NAMES.get(name, ()), lowest)}
        numeric = "".join(numbers.get(piece, piece) for piece in re.split("([-,/])", field))
        if not all(_range_fits(part, lowest, highest) for part in numeric.split(",")):
            raise ValueError(f"the {name} of {cron!r} is {field!r}; it takes {lowest} to {highest}")
    return cron


def check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use an IANA name such as Asia/Shanghai") from None
    return name


def _range_fits(part: str, lowest: int, highest: int) -> bool:
    match = re.fullmatch(r"(?:[*?]|(\d{1,4})(?:-(\d{1,4}))?)(?:/[1-9]\d*)?", part, re.ASCII)
    return match is not None and lowest <= int(match[1] or lowest) <= int(match[2] or highest) <= highest


def next_two_times(cron: str, timezone: str, after: datetime) -> list[datetime]:
    """Return the next two times at which Argo starts a run, or none for a date such as 30 February."""
    from cronsim import CronSim, CronSimError

    if _EVERY.fullmatch(cron):
        period = timedelta(seconds=seconds(cron))
        return [after + period, after + 2 * period]
    try:
        times = CronSim(_SHORTHANDS.get(cron, cron).replace("?", "*"), after.astimezone(ZoneInfo(timezone)))
        return [next(times), next(times)]
    except (CronSimError, StopIteration):
        return []
