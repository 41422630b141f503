"""The job while it is being translated. Each step takes what it understands; what is left becomes `patch`."""

from dataclasses import dataclass, field

from trainlane.client.importer.models import Tree
from trainlane.configs.schema.job import KindName


@dataclass
class Draft:
    kind: KindName
    nodes: int
    labels: dict[str, str]
    annotations: dict[str, str]
    pod: Tree
    """The pod's `spec`, without its main container."""
    main: Tree
    rest: Tree
    """The job's own `spec`."""
    commands: list[tuple[int, Tree]] = field(default_factory=list)
    """If roles run different commands: each one's number of nodes and its main container, by rank."""
    job: Tree = field(default_factory=dict)
    options: Tree = field(default_factory=dict)
    inputs: dict[str, Tree] = field(default_factory=dict)
    """By section."""
    cluster: list[str] = field(default_factory=list)
    """Lines for the cluster file."""
    notes: list[str] = field(default_factory=list)

    def drop(self, where: str, item: Tree) -> None:
        """Remove an item from one of the main container's lists."""
        self.main[where] = [other for other in self.main.get(where, []) if other != item]

    def volume(self, mount: Tree) -> Tree:
        return next((each for each in self.pod.get("volumes", []) if each["name"] == mount["name"]), {})
