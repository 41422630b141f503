"""What a job ran with, and whether its nodes trained together."""

from collections.abc import Callable, Iterable, Mapping

from trainlane.analysis.probe.files import NodeInfo
from trainlane.configs.plan import JobSpec
from trainlane.core.records.results import Environment


def environment(nodes: Mapping[int, NodeInfo], mask: Callable[[str], str] = str) -> Environment | None:
    """Return the devices, drivers and versions that the nodes saw; where they differ, all of them."""

    def joined(values: Iterable[str | None]) -> str | None:
        return mask(", ".join(sorted(set(filter(None, values))))) or None

    infos = list(nodes.values())
    found = Environment(
        device=joined(name for info in infos for name in info.names),
        driver=joined(info.driver for info in infos),
        python=joined(info.python for info in infos),
        packages={
            name: joined(info.packages.get(name) for info in infos) or ""
            for name in sorted({name for info in infos for name in info.packages})
        },
    )
    return None if found == Environment() else found


def trained_apart(nodes: Mapping[int, NodeInfo], job: JobSpec) -> bool:
    """Return whether no node of several was in a process group with another. Where that is unknown, False."""
    infos = list(nodes.values())
    if job.nodes < 2 or len(infos) < job.nodes or any(info.unhooked for info in infos):
        return False
    if all(0 < info.first_rank_of < job.nodes * max(job.devices, 1) for info in infos):
        return max(info.world_size for info in infos) <= min(info.first_rank_of for info in infos)
    # Only PyTorch says whether it has a group, and another library may connect its processes.
    return not job.traits.runs_on_launcher and all(
        info.imports == ["torch"] and info.world_size <= 1 for info in infos
    )
