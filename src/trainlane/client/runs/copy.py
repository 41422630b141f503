"""Copies a job's output or checkpoints to this machine: from a local volume, or through a pod."""

from pathlib import Path

from trainlane.client.argo.transport import Transport
from trainlane.client.runs.protocol import Log
from trainlane.client.runs.receive_files import Copied, Receiver
from trainlane.client.runs.step_pods import ask_pod, volume_pod
from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.http.retries import retry
from trainlane.core.kube.client import Kube
from trainlane.steps import volume_files
from trainlane.steps.staging.progress import progress_bar
from trainlane.steps.volume_files import JobPath, Listing


def copy_from_volume(volume: Path, source: JobPath, folder: Path) -> Copied:
    listing = volume_files.list_files(volume, source)
    name = source.checked().name
    target = (folder / name).resolve()
    for kept in (volume / "runs", volume / "once", volume / listing.parent / name):
        if target.is_relative_to(kept.resolve()) or kept.resolve().is_relative_to(target):
            raise InputError(f"{folder / name} would write over the files of {kept}; give another folder")
    with progress_bar(source.path) as progress:
        receiver = Receiver(listing, folder, progress)
        for frame, payload in volume_files.read_files(volume, receiver.request()):
            receiver.take(frame, payload)
    return receiver.copied


def copy_from_cluster(
    transport: Transport, cluster: Cluster, source: JobPath, folder: Path, log: Log
) -> Copied:
    """Start a pod that serves the volume, and read through it. A lost connection goes on where it broke."""
    source.checked()
    Kube(context=cluster.context)  # a missing kubeconfig fails here, before a pod is started
    with volume_pod(
        transport, cluster, "cp", ["step", "serve-files"], log, read_only=True, kept_s=1
    ) as state:
        if state.ended:
            raise WorkError(f"{state.failure}; `trainlane doctor` checks the installation")
        pod = state.steps[0].pods[-1]

        def read() -> None:
            frames, why = volume_files.Decoder(receiver.take), f"the pod {pod} did not send all the files"
            try:
                ask_pod(cluster, pod, "read-files", receiver.request(), frames.feed)
            except TransientError as error:
                why = str(error)
            if not receiver.finished:
                raise TransientError(f"{why}; the same command goes on from where this one got")

        listing = Listing.model_validate_json(retry(lambda: ask_pod(cluster, pod, "list-files", source)))
        with progress_bar(source.path) as progress:
            receiver = Receiver(listing, folder, progress)
            retry(read, position=lambda: receiver.copied.fetched_bytes)
    return receiver.copied
