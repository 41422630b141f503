"""Which accelerator a pod asks for, and what it asks beyond that profile."""

import re
from collections.abc import Mapping
from fractions import Fraction

from trainlane.client.importer.diff import filled
from trainlane.client.importer.draft import Draft
from trainlane.configs.schema.fields import amount, scale
from trainlane.configs.schema.profile import Profile

_OWN_KEYS = ("cpu", "memory", "ephemeral-storage")


def take_accelerator(draft: Draft, profiles: Mapping[str, Profile]) -> tuple[Profile, int]:
    """Return the profile that best fits the pod's labels and node selector, and the devices of a node."""
    amounts = draft.main.get("resources", {})
    asked = amounts.get("requests", {}) | amounts.get("limits", {})
    fitting = [each for each in profiles.values() if _can_give(each, asked.get(each.resource, ""))]
    if not fitting:
        draft.notes += [
            f"no profile gives {count} of {name}, so it is in `patch`; an accelerator needs a profile"
            for name, count in asked.items()
            if "/" in name and count != "0"
        ]
        slots = draft.rest.get("slotsPerWorker", 1)
        return profiles["cpu"], slots if isinstance(slots, int) and slots > 0 else 1
    profile = max(fitting, key=lambda each: _agreement(each, draft))
    for key in ("requests", "limits"):
        amounts.get(key, {}).pop(profile.resource, None)
    return profile, int(asked[profile.resource])


def take_resources(draft: Draft, profile: Profile, devices: int, shm: str | None) -> None:
    """Move the container's limits to the job's `resources`.

    `resources` sets a request and a limit alike, so a request that stands alone stays in `patch`.
    """
    share = Fraction(devices, profile.devices_per_node)
    supplied: dict[str, str] = {key: scale(whole, share) for key, whole in profile.resources.items()}
    amounts = draft.main.pop("resources", {})
    limits, requests = amounts.get("limits", {}), amounts.get("requests", {})
    own = {}
    for key in _OWN_KEYS:
        given = limits.get(key) or (requests.get(key) if key in supplied else None)
        if given and _size(given) is not None:
            own[key] = given
            if key not in limits:
                draft.notes.append(
                    f"the request of {key} ({given}) is now its limit too, since the profile {profile.name} "
                    f"sets one; raise resources.{key} if the job used more"
                )
            limits.pop(key, None)
            if _size(requests.get(key, given)) == _size(given):
                requests.pop(key, None)
        elif key in supplied:
            draft.notes.append(f"the profile adds {key}: {supplied[key]}")
    if shm is not None:  # with no limit of its own, /dev/shm may take all of the pod's memory
        own |= filled({"shm": shm or own.get("memory")})
    if "shm" in supplied and "shm" not in own:
        draft.notes.append(f"the profile makes /dev/shm a memory volume of {supplied['shm']}")
    draft.job["resources"] = {
        key: given for key, given in own.items() if _size(given) != _size(supplied.get(key, ""))
    }
    draft.main["resources"] = filled(amounts)


def _can_give(profile: Profile, count: str) -> bool:
    valid = profile.valid_devices or range(1, profile.devices_per_node + 1)
    return count in map(str, valid)


def _agreement(profile: Profile, draft: Draft) -> tuple[int, ...]:
    """Rank a profile by the nodes and labels that the job names, then by how ordinary its nodes are."""
    given = draft.labels | draft.pod.get("nodeSelector", {})
    marks = (profile.labels | profile.node_selector).items()
    agreed = sum(1 if given[key] == value else -1 for key, value in marks if key in given)
    fits = _fits_policy(profile, draft.annotations.get("huawei.com/schedule_policy", ""))
    return fits, agreed, not marks, -profile.devices_per_node, -len(marks)


def _fits_policy(profile: Profile, policy: str) -> bool:
    """Check Ascend's `chipA-nodeB`: nodes of B chips, linked in groups of A. Only groups of 8 can give 3."""
    named = re.match(r"chip(\d{1,4})-node(\d{1,4})", policy)
    return not named or (
        int(named[2]) == profile.devices_per_node and (named[1] == "8") == _can_give(profile, "3")
    )


def _size(quantity: str) -> Fraction | None:
    try:
        return amount(quantity)
    except ValueError:
        return None
