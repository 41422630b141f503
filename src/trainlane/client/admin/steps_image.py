"""Pushes the steps' image for `install`, if its registry lacks it."""

from collections.abc import Callable

from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION


def provide_image(cluster: Cluster, log: Callable[[str], None]) -> None:
    """Push this version's tag if the registry says that it is absent. Any other tag is somebody's own build.

    A failure is only a warning, since the nodes may reach a registry that this machine cannot.
    """
    name = cluster.steps_image()
    if not name.endswith(f":{VERSION}") or "/" not in name:
        return
    from trainlane.client.image.base import default_base
    from trainlane.client.image.push import is_absent, push
    from trainlane.client.image.reference import Reference

    problem = "cannot tell whether the registry has"
    try:
        if (image := Reference.parse(name)).host and is_absent(image):
            problem = "runs will fail until `trainlane image push` has pushed"
            log(f"Building and pushing {name}")
            push(name, log, cluster.rewrite_image(default_base()))
            log(f"Pushed {name}")
    except TrainlaneError as error:
        log(f"warning: {problem} {name}: {error}")
