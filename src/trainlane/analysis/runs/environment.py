"""What a job ran with, and what changed in it between two runs."""

from collections.abc import Mapping

from trainlane.analysis.runs.formatting import one_line
from trainlane.core.records.results import JobResult

_DIGEST_CHARACTERS = 19  # sha256: and twelve digits
_PACKAGE = "package "


def probed_environment(job: JobResult) -> dict[str, str]:
    """Return the device, driver, Python and packages that the probe saw, as one flat mapping."""
    seen = job.environment
    if seen is None:
        return {}
    named = {"device": seen.device, "driver": seen.driver, "python": seen.python}
    packages = {_PACKAGE + name: version for name, version in seen.packages.items()}
    return {name: value for name, value in named.items() if value} | packages


def describe_environment(job: JobResult) -> str:
    return ", ".join(
        f"{name.removeprefix(_PACKAGE)} {value}" for name, value in probed_environment(job).items()
    ).removeprefix("device ")


def whole_environment(job: JobResult) -> dict[str, str]:
    """Return all that can change a series' results without starting a new series."""
    inputs = {f"input {name}": used.revision or used.source for name, used in job.inputs.items()}
    digest = (job.image_digest or "").rpartition("@")[2][:_DIGEST_CHARACTERS]
    given = {"image": job.image, "image digest": digest, **inputs, "trainlane": job.version}
    return probed_environment(job) | {name: value for name, value in given.items() if value}


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return lines such as `torch 2.7.0 → 2.8.0`. What only one run recorded is no change."""
    both_list_packages = all(any(name.startswith(_PACKAGE) for name in each) for each in (before, after))
    names = [
        name
        for name in {**before, **after}
        if (name in before and name in after) or (both_list_packages and name.startswith(_PACKAGE))
    ]
    values = ((name, before.get(name, "none"), after.get(name, "none")) for name in names)
    return [
        f"{name.removeprefix(_PACKAGE)} {one_line(old)} → {one_line(new)}"
        for name, old, new in values
        if old != new
    ]
