"""What a cluster file needs of its namespace: a claim and Secrets. `prepare` and `doctor` both check them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube, dig
from trainlane.core.records.contracts import JOB_SECRET_PREFIX, notify_prefix
from trainlane.core.s3.credentials import ALIBABA_NAMES, AWS_NAMES, OSS_NAMES, RRSA_NAMES

CHECK_PREFIX = "TRAINLANE_CHECK_"
VOLUME_FIX = "run `chmod 1777` on its root from a machine that mounts it, or `chmod 777` on Alibaba's NAS"
KeySets = tuple[tuple[str, ...], ...]
ACCESS_KEYS: KeySets = (OSS_NAMES[:2], ALIBABA_NAMES[:2], AWS_NAMES[:2], RRSA_NAMES[:1])
HUB_TOKENS: KeySets = (("HF_TOKEN",), ("MODELSCOPE_API_TOKEN",), ("GIT_TOKEN",), ("HUGGING_FACE_HUB_TOKEN",))
_STEPS_KEYS = {"storage": ACCESS_KEYS, "hub": HUB_TOKENS, "pai": (ALIBABA_NAMES[:2], RRSA_NAMES[:1])}


@dataclass(frozen=True)
class Gap:
    """Something that the cluster lacks."""

    problem: str
    fix: str
    fatal: bool = True
    """Whether it is sure to fail a run."""

    def __str__(self) -> str:
        return f"{self.problem}; {self.fix}"


def claim_gap(kube: Kube, name: str, namespace: str) -> Gap | None:
    """Return what is wrong with the volume's claim, if anything."""
    claim = kube.get("v1", "persistentvolumeclaims", name, namespace)
    if claim is None:
        fix = "create it (ReadWriteMany), or correct volume.claim in the cluster file"
        with suppress(ForbiddenError):
            if others := [
                each["metadata"]["name"] for each in kube.list("v1", "persistentvolumeclaims", namespace)
            ]:
                fix += f" to name one of: {', '.join(others)}"
        return Gap(f"there is no PersistentVolumeClaim {name} in the namespace {namespace}", fix)
    phase = dig(claim, "status", "phase")
    if phase == "Lost" or dig(claim, "metadata", "deletionTimestamp"):
        return Gap(
            f"the PersistentVolumeClaim {name} has lost its volume or is being deleted", "create it anew"
        )
    if "ReadWriteMany" not in (dig(claim, "spec", "accessModes") or []):
        fix = "use a ReadWriteMany claim, unless the cluster has one node"
        return Gap(f"the claim {name} can be mounted by one node only", fix, fatal=False)
    if phase != "Bound":
        fix = f"unless it waits for its first pod, see why: kubectl describe pvc {name} -n {namespace}"
        return Gap(f"the claim {name} is {phase}", fix, fatal=False)
    return None


@dataclass(frozen=True)
class SecretUse:
    """A Secret that the cluster file names, and what it must hold."""

    setting: str
    """What asks for it, such as `secrets.hub`."""
    name: str
    namespace: str
    prefix: str
    """The prefix under which `prepare`, which may not read Secrets, has its keys as variables."""
    key_sets: KeySets = ((),)
    """It needs every key of one of these."""
    other_keys_may_do: bool = False
    """Whether an SDK may find its credentials in keys that we do not know."""

    def gap(self, keys: Collection[str] | None) -> Gap | None:
        """Return what the Secret lacks, given its keys, or None for them if it is absent."""
        if keys is not None and has_keys(keys, self.key_sets):
            return None
        literals = " ".join(f"--from-literal={key}=..." for key in self.key_sets[0] or ["NAME"])
        create = f"kubectl create secret generic {self.name} -n {self.namespace} {literals}"
        needed = ", or ".join(" and ".join(key_set) for key_set in self.key_sets)
        if not needed:
            return Gap(f"{self.setting} names the Secret {self.name}, which is absent", create)
        problem = f"{self.setting} needs the key {needed} in the Secret {self.name}"
        if keys:
            return Gap(
                problem, f"add it, or delete the Secret and run: {create}", fatal=not self.other_keys_may_do
            )
        return Gap(f"{problem}, which is absent or empty", create)


def has_keys(keys: Collection[str], key_sets: KeySets) -> bool:
    return any(all(key in keys for key in key_set) for key_set in key_sets)


def steps_secrets(cluster: Cluster) -> Iterator[SecretUse]:
    """Yield the Secrets with which steps reach storage, hubs and PAI."""
    for purpose, key_sets in _STEPS_KEYS.items():
        if name := getattr(cluster.secrets, purpose):
            prefix = f"{CHECK_PREFIX}{purpose.upper()}_"
            yield SecretUse(
                f"secrets.{purpose}", name, cluster.namespace, prefix, key_sets, other_keys_may_do=True
            )


def channel_secrets(cluster: Cluster, channels: Collection[str]) -> Iterator[SecretUse]:
    """Yield the Secrets of those `notify` channels that the cluster has."""
    for name in channels:
        if channel := cluster.notify.get(name):
            yield SecretUse(
                f"notify.{name}", channel.secret, cluster.namespace, notify_prefix(name), (("URL",),)
            )


def job_secret(cluster: Cluster, setting: str, *keys: str) -> SecretUse | None:
    """Return the Secret from which jobs get `keys`, or None if the cluster names none."""
    name = cluster.secrets.jobs
    return SecretUse(setting, name, cluster.namespace, JOB_SECRET_PREFIX, (keys,)) if name else None
