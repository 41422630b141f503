"""Refuses a token that is written into a run's settings, all of which are stored with the run.

`resolve` does not call it, since that also reads the runs that are stored already.
"""

from collections.abc import Iterator
from typing import Any

from trainlane.configs.credentials import holds_token
from trainlane.configs.plan import Bundle
from trainlane.configs.problems import KeyPath, Problem, variable_name

_FOUND = "holds a token or a private key, which would be stored with every run; remove it, and "
_IN_A_JOB = _FOUND + "list its variable under the job's `secrets`"
_ON_A_CLUSTER = _FOUND + "put it in one of the Secrets that the cluster names under `secrets`"


def token_problems(bundle: Bundle) -> list[Problem]:
    """Return a problem for each value of a known token's form, also one that a later layer replaces.

    Check this first: another problem's message may quote the value.
    """
    cluster = bundle.cluster
    return [
        *(Problem(path, _IN_A_JOB) for path in _places(bundle.pipeline)),
        *(
            Problem((), _IN_A_JOB, f"--set {key}")
            for key, text in bundle.overrides.items()
            if holds_token(variable_name((key,)), text)
        ),
        *(
            Problem(path, _ON_A_CLUSTER, f"the cluster {cluster.name}")
            for path in _places(cluster.model_dump())
        ),
        *(
            Problem(path, _IN_A_JOB, f"the profile {profile.name}")
            for profile in bundle.profiles.values()
            for path in _places(profile.model_dump())
        ),
    ]


def _places(value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(item, (*path, key))
    elif isinstance(value, str) and holds_token(variable_name(path), value):
        yield path
