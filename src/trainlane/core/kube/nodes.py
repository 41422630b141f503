"""What a Node object says: its labels, its resources and whether it takes pods."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from trainlane.configs.schema.fields import amount
from trainlane.core.kube.objects import Object, dig

# More nodes like it come on demand, or it stands for a serverless pool, as on ACS.
_ELASTIC_MARKS = (
    "karpenter.sh/",
    "goatscaler.io/",
    "cluster-autoscaler.kubernetes.io/",
    "k8s.io/cluster-autoscaler",
    "k8s.aliyun.com/cluster-autoscaler",
    "virtual-kubelet",
    "eks.amazonaws.com/compute-type",
)


@dataclass(frozen=True)
class Node:
    stored: Object

    @property
    def labels(self) -> dict[str, str]:
        return dig(self.stored, "metadata", "labels") or {}

    @property
    def takes_pods(self) -> bool:
        """Whether it is ready and not cordoned."""
        conditions = dig(self.stored, "status", "conditions") or []
        ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
        return ready and not dig(self.stored, "spec", "unschedulable")

    @property
    def is_elastic(self) -> bool:
        """Whether an autoscaler or a serverless pool stands behind it."""
        marks = [*self.labels, *self.labels.values(), *(dig(self.stored, "metadata", "annotations") or {})]
        return any(mark.startswith(_ELASTIC_MARKS) for mark in marks)

    @property
    def extended_resources(self) -> list[str]:
        """The names of what its device plugins offer now."""
        names = dig(self.stored, "status", "allocatable") or {}
        return [name for name in names if "/" in name and self.offers(name)]

    def matches(self, selector: Mapping[str, str]) -> bool:
        return selector.items() <= self.labels.items()

    def quantity(self, resource: str, *, with_unhealthy: bool = False) -> str:
        """Return how much of a resource pods may ask for, as the node spells it.

        `with_unhealthy` also counts the devices that their plugin has withdrawn for now.
        """
        field = "capacity" if with_unhealthy and "/" in resource else "allocatable"
        return str(dig(self.stored, "status", field, resource) or "0")

    def offers(self, resource: str, *, with_unhealthy: bool = False) -> Fraction:
        return amount(self.quantity(resource, with_unhealthy=with_unhealthy))


def spell_labels(selector: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in selector.items())
