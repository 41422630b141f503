"""What `--check` does in `history` and in `board`."""

from collections.abc import Iterable, Sequence

from trainlane.analysis.history.health import Health
from trainlane.analysis.runs.formatting import counted, one_line
from trainlane.configs.errors import WorkError

_MOST_NAMED = 20
_ADVICE = {
    "regressed": "If that is the new level: trainlane history --accept",
    "overdue": "Check that the schedule is applied and not suspended.",
}


def check_health(series: Iterable[tuple[str, Health]], unreadable: Sequence[str]) -> None:
    """Raise WorkError if one of these named series needs attention, or a file of the history was left out."""
    failing = [(name, health) for name, health in series if health.needs_attention]
    lines = [f"{counted(len(failing), 'series')} failed the check:"] if failing else []
    lines += [f"  {name} {it.state}: {one_line(it.reason or '', 300)}" for name, it in failing[:_MOST_NAMED]]
    lines += [advice for state, advice in _ADVICE.items() if any(it.state == state for _, it in failing)]
    lines += [f"{line}. It may hold a failure: restore it, or delete it" for line in unreadable[:_MOST_NAMED]]
    if lines:
        raise WorkError("\n".join(lines))
