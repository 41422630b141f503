"""The names under which the clusters of one sweep tell each other their inputs' revisions."""

from collections.abc import Iterable

from trainlane.configs.plan import PlannedInput, Point
from trainlane.configs.schema.inputs import is_shared_by_clusters
from trainlane.core.records.contracts import digest
from trainlane.steps.staging.sources.base import source_class

REVISIONS_OUTPUT = "revisions"
"""The Workflow's output that holds them, as JSON."""


def pin_key(planned: PlannedInput) -> str | None:
    """Return a key that is equal for inputs that must have one revision on every cluster.

    There is none for a local folder, which is packed into the bundle, or for a path on a cluster's volume.
    """
    spec = planned.spec
    if not is_shared_by_clusters(spec.source):
        return None
    # A commit is the same whichever files are selected; a listing's digest covers only the selected files.
    chosen = [] if source_class(spec).has_commits else [spec.include, spec.exclude, spec.sha256]
    return digest([planned.section, spec.source, spec.revision, *chosen])[:12]


def shared_inputs(points: Iterable[Point]) -> dict[str, str]:
    """Return the points' inputs by their keys, each with its name in the pipeline, such as `models.MODEL`."""
    return {
        key: f"{planned.section}.{variable}"
        for point in points
        for variable, planned in point.inputs.items()
        if (key := pin_key(planned))
    }
