"""A job of any kind, reduced to its roles and its own settings."""

from dataclasses import dataclass, field

from trainlane.client.importer.models import Tree
from trainlane.configs.schema.job import KindName


@dataclass
class Manifest:
    kind: KindName
    metadata: Tree
    roles: dict[str, Tree]
    """By name, in the order of their ranks: `replicas`, `template`, and whatever else the role has."""
    rest: Tree
    """The job's `spec` without its roles, and with `runPolicy` spread into it."""
    hosts: list[str] = field(default_factory=list)
    """For each role of nodes, its pods' names without their last number."""
    subdomain: str | None = None
    """What follows a pod's name in its address. None where each pod has a Service of its own name."""
    variables: dict[str, str] = field(default_factory=dict)
    """Variables that the job's operator set and the new job's does not: the bash that gives the old value."""
    host_files: dict[str, str] = field(default_factory=dict)
    """Likewise, lists of hosts, by path: the bash that prints the old content."""
    services: list[str] = field(default_factory=list)
    """The names of the file's Services."""
    inputs: dict[str, Tree] = field(default_factory=dict)
    """By section."""
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))

    def first_ranks(self) -> dict[str, int]:
        counts = [role["replicas"] for role in self.roles.values()]
        return {name: sum(counts[:number]) for number, name in enumerate(self.roles)}

    def index_in_role(self) -> str:
        """Return bash that gives a node's index among the pods of its role."""
        later = [first for first in reversed(self.first_ranks().values()) if first]
        choices = "".join(f"NODE_RANK >= {first} ? NODE_RANK - {first} : " for first in later)
        return f"$(({choices}NODE_RANK))" if later else "$NODE_RANK"
