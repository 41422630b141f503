"""A job, its accelerator's profile and the cluster, flattened into what runs."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from trainlane.configs.merge import merge
from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import scale, seconds
from trainlane.configs.schema.job import Job, JobKeys
from trainlane.configs.schema.profile import PodSettings, Profile

_DURATIONS = [key for key in Job.model_fields if f"{key}_s" in JobSpec.model_fields]


def flatten(
    name: str, job: Job, needs: Sequence[str], params: Mapping[str, str], profile: Profile, cluster: Cluster
) -> JobSpec:
    devices = profile.devices_per_node if job.devices is None else job.devices
    pod = _pod_settings(profile, several_nodes=job.nodes > 1 and devices > 0)
    image = job.image or profile.image or f"<required: an image for {profile.name}>"
    # A CPU-only job stays with the accelerator's nodes and image, as it often builds or prepares for them.
    hardware = profile if devices else Profile(name=profile.name)
    share = Fraction(devices, profile.devices_per_node)
    priority = {"spec": {"priorityClassName": job.priority}} if job.priority else {}
    return JobSpec(
        name=name,
        image=cluster.rewrite_image(image),
        kind=job.kind or (hardware.kind if job.nodes > 1 else hardware.single_node_kind),
        devices=devices,
        accelerator=profile.name,
        resource=hardware.resource,
        device_type=hardware.device_type,
        backend=hardware.backend,
        visible_devices=hardware.visible_devices,
        monitor=hardware.monitor,
        device_name=hardware.device_name,
        peak_tflops=hardware.peak_tflops,
        measured_tflops=hardware.measured_tflops,
        price_per_hour=hardware.price_per_hour,
        currency=_currency(profile, cluster),
        resources={
            **{key: scale(whole, share) for key, whole in hardware.resources.items()},
            **job.resources,
        },
        env={**pod["env"], **cluster.env, **job.env, **({} if job.once else params)},
        labels=pod["labels"] | job.labels,
        annotations=pod["annotations"] | job.annotations,
        node_selector=pod["node_selector"],
        patch=merge(merge(pod["patch"], priority), job.patch),
        needs=list(needs),
        **{key: getattr(job, key) for key in JobKeys.model_fields},
        **{f"{key}_s": seconds(getattr(job, key)) for key in _DURATIONS if getattr(job, key)},
    )


def _currency(profile: Profile, cluster: Cluster) -> str | None:
    """A price has the currency of the file that gives it."""
    changes = cluster.accelerators.get(profile.name) or {}
    is_the_clusters = "price_per_hour" in changes and "currency" not in changes
    return (
        (cluster.currency or profile.currency) if is_the_clusters else (profile.currency or cluster.currency)
    )


def _pod_settings(profile: Profile, several_nodes: bool) -> dict[str, Any]:
    settings = {key: getattr(profile, key) for key in PodSettings.model_fields}
    return merge(settings, dict(profile.multi_node)) if several_nodes else settings
