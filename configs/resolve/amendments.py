"""What `resume --set` may change: the keys that judge a job, and none that changes its training."""

from collections.abc import Mapping

from trainlane.configs.errors import InputError
from trainlane.configs.plan import Bundle, Plan
from trainlane.configs.resolve.overrides import keys_of
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.job import Job

_TIME_LIMITS = tuple(key for key in Job.model_fields if key.endswith("timeout"))
_JOB_KEYS = ("metrics", "expect", "accept", "upload", "retries")
SPEC_FIELDS = (*_JOB_KEYS, *(f"{key}_s" for key in _TIME_LIMITS))
"""The fields of a `JobSpec` that those keys set."""


def amend(bundle: Bundle, changes: Mapping[str, str]) -> tuple[Bundle, Plan]:
    """Return the bundle with these `--set` values, and its plan. Raises InputError for any other key."""
    for name in changes:
        try:
            keys = keys_of(name, bundle.pipeline)
        except ValueError as error:
            raise InputError(f"--set {name}: {error}") from None
        is_job_key = keys[0] == "jobs" and len(keys) > 2 and keys[2] in (*_JOB_KEYS, *_TIME_LIMITS)
        if keys[0] != "parity" and not is_job_key:
            raise InputError(
                f"--set {name} could change the training, so it needs a new run; `resume` takes `parity`, "
                f"and a job's {', '.join((*_JOB_KEYS, *_TIME_LIMITS))}"
            )
    earlier = {name: text for name, text in bundle.amended.items() if name not in changes}
    amended = bundle.model_copy(update={"amended": earlier | dict(changes)})
    plan = resolve(amended)
    if changes and [point.id for point in plan.points] != [point.id for point in resolve(bundle).points]:
        raise InputError(f"the sweep varies {' or '.join(changes)}, so one value for it needs a new run")
    return amended, plan
