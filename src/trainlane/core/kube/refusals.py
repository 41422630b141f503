"""Why Kubernetes refuses a pod, where waiting cannot cure it, and what does."""

import re

from trainlane.configs.schema.fields import amount

# Argo's retry rule holds these patterns too, so they have no quote or backslash.
_FIXES = {
    "violates PodSecurity": (
        "set `pod_security: restricted` in the cluster file, mount the volume through a claim, and remove "
        "what the message names from the profile's `patch` or from `steps_patch`"
    ),
    "failed quota: .*must specify": (
        "the ResourceQuota needs these amounts: give them under the accelerator's `resources`, or for a "
        "step in `steps_patch`"
    ),
    "(maximum|minimum) [^ ]+ usage per (Container|Pod)|limit to request ratio per": (
        "the namespace's LimitRange forbids this size: change it under the accelerator's `resources`, or for "
        "a step in `steps_patch`"
    ),
    "error looking up service account": "`trainlane install` creates it",
    "Pod .* is invalid|ValidatingAdmissionPolicy .* denied request": (
        "change the profile's `patch`, or for a step `steps_patch`"
    ),
}
LASTING = "|".join(_FIXES)
FULL_QUOTA = "exceeded quota"

# A kubelet's reasons for a container that lacks its image.
PULLING = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
BAD_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
# Answers that asking again will not change.
_FINAL_ANSWER = re.compile(
    r"not found|manifest unknown|denied|unauthorized|no basic auth|no match for platform|couldn't find key"
    r"|runAsNonRoot",
    re.I,
)


def fix_for(message: str) -> str | None:
    """Return the fix for a lasting refusal of a pod, or None if the message is of another kind."""
    return next((fix for pattern, fix in _FIXES.items() if re.search(pattern, message)), None)


def is_final(reason: str, message: str) -> bool:
    """Return whether a container that waits for this reason will never start."""
    return reason in BAD_IMAGE or bool(_FINAL_ANSWER.search(message))


def registry_answer(message: str) -> str:
    """Return a kubelet's message on a pull without its note that it backs off, which may be all of it."""
    return re.sub(r'^Back-off pulling image "[^"]*"(: ErrImagePull: )?', "", message)


def exceeds_whole_quota(message: str) -> bool:
    """Return whether a quota's refusal is of a pod that would not fit even if nothing else ran."""
    found = re.search(r"requested: (\S+), used: \S+, limited: (\S+)", message)
    if not found:
        return False
    asked, limits = (dict(re.findall(r"([^=,]+)=([\w.]+)", part)) for part in found.groups())
    return any(amount(asked.get(name, "0")) > amount(limit) for name, limit in limits.items())
