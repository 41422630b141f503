"""What a job ran with, and what changed in it between two runs."""

from collections.abc import Mapping
from difflib import SequenceMatcher

from trainlane.analysis.runs.formatting import one_line
from trainlane.configs.plan import Origin
from trainlane.core.records.explanation import SetupDifference
from trainlane.core.records.results import JobResult

_DIGEST_CHARACTERS = 19  # sha256: and twelve digits
_COMMIT_CHARACTERS = 12
_PACKAGE, VARIABLE, _COMMAND = "package ", "variable ", "command"
_LONGEST_VALUE = 60
_MOST_WORDS = 2000  # of a value that is compared word by word


def _probed(job: JobResult) -> dict[str, str]:
    """Return the device, driver, Python and packages that the probe saw, as one flat mapping."""
    seen = job.environment
    if seen is None:
        return {}
    named = {"device": seen.device, "driver": seen.driver, "python": seen.python}
    packages = {_PACKAGE + name: version for name, version in seen.packages.items()}
    return {name: value for name, value in named.items() if value} | packages


def describe_environment(job: JobResult) -> str:
    return ", ".join(
        f"{name.removeprefix(_PACKAGE)} {value}" for name, value in _probed(job).items()
    ).removeprefix("device ")


def setup_of(job: JobResult, origin: Origin | None) -> dict[str, str]:
    """Return a job's command, variables and commits, and what the probe saw."""
    commits = {
        f"commit of {name}": ", ".join(map(_short_commit, commit.split(", ")))
        for name, commit in (origin.commits if origin else {}).items()
    }
    variables = {VARIABLE + name: value for name, value in job.variables.items()}
    return ({_COMMAND: job.command} | variables if job.command else {}) | commits | _probed(job)


def whole_environment(job: JobResult, origin: Origin | None) -> dict[str, str]:
    """Return all that can change a series' results without starting a new series."""
    inputs = {f"input {name}": used.revision or used.source for name, used in job.inputs.items()}
    digest = (job.image_digest or "").rpartition("@")[2][:_DIGEST_CHARACTERS]
    given = {"image": job.image, "image digest": digest, **inputs, "trainlane": job.version}
    return setup_of(job, origin) | {name: value for name, value in given.items() if value}


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[SetupDifference]:
    """What only one run recorded is no difference. A run with a command has recorded all its variables."""
    both_list_packages = all(any(name.startswith(_PACKAGE) for name in each) for each in (before, after))
    both_list_variables = _COMMAND in before and _COMMAND in after
    return [
        SetupDifference(
            name=name.removeprefix(_PACKAGE).removeprefix(VARIABLE),
            baseline=before.get(name),
            value=after.get(name),
        )
        for name in {**before, **after}
        if before.get(name) != after.get(name)
        and (
            (name in before and name in after)
            or (both_list_packages and name.startswith(_PACKAGE))
            or (both_list_variables and name.startswith(VARIABLE))
        )
    ]


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return lines such as `torch 2.7.0 → 2.8.0`."""
    return [f"{each.name} {' → '.join(shown_values(each))}" for each in differences(before, after)]


def shown_values(difference: SetupDifference) -> tuple[str, str]:
    """Return the baseline's value and the other in a line each. Of long ones, only where they differ."""
    old, new = ("none" if it is None else it or "''" for it in (difference.baseline, difference.value))
    if max(len(old), len(new)) > _LONGEST_VALUE:
        old, new = _differing_words(old.split()[:_MOST_WORDS], new.split()[:_MOST_WORDS]) or (old, new)
        first = next((at for at, (a, b) in enumerate(zip(old + " ", new + " ", strict=False)) if a != b), 0)
        shared = first - _LONGEST_VALUE // 2
        old, new = (f"…{each[shared:]}" if shared > 0 else each for each in (old, new))
    return one_line(old, _LONGEST_VALUE), one_line(new, _LONGEST_VALUE)


def _differing_words(old: list[str], new: list[str]) -> tuple[str, str] | None:
    """Return each stretch that differs with the word before it, which in a command is often its option."""
    edits = [edit for edit in SequenceMatcher(None, old, new).get_opcodes() if edit[0] != "equal"]

    def excerpt(words: list[str], spans: list[tuple[int, int]]) -> str:
        parts = [" ".join(words[max(start - 1, 0) : end]) for start, end in spans]
        return "… " * (spans[0][0] > 1) + " … ".join(parts) + " …" * (spans[-1][1] < len(words))

    return (
        (excerpt(old, [it[1:3] for it in edits]), excerpt(new, [it[3:] for it in edits])) if edits else None
    )


def _short_commit(commit: str) -> str:
    digits, dash, remark = commit.partition("-")
    return digits[:_COMMIT_CHARACTERS] + dash + remark
