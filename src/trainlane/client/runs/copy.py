"""Copies a job's output or checkpoints to this machine: from a local volume, or through a pod."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trainlane.client.runs import volume_files
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.receive_files import Copied, Receiver
from trainlane.client.runs.stored_runs import check_name
from trainlane.client.runs.volume_files import Listing
from trainlane.client.runs.volume_pod import failure_of, volume_pod
from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.core.kube.client import Kube
from trainlane.core.kube.exec import Container, run_in_pod
from trainlane.core.records.contracts import EXIT_BAD_INPUT
from trainlane.steps.staging.progress import progress_bar

_PAUSES_S = (1, 2, 4, 8, 15, 30)
Log = Callable[[str], None]


def copy_files(runs: Runs, run: str, point: str | None, path: str, folder: Path, log: Log) -> Copied:
    """Copy JOB/output/PATH or JOB/checkpoints/PATH into `folder`, and keep what is there and right."""
    volume_files.check_path(path)
    if runs.volume:
        return _copy_locally(runs.volume, runs.state(run).run, point, path, folder)
    assert isinstance(runs, ArgoRuns)
    check_name(run)
    with suppress(InputError):  # the volume may keep a run that Argo and the store do not know
        run = runs.state(run).run
    kube = Kube(context=runs.cluster.context)
    with volume_pod(runs, "cp", ["volume-files", "wait"], log, read_only=True, kept_s=1) as state:
        if state.ended:
            raise WorkError(failure_of(state))
        container = Container(runs.cluster.namespace, state.steps[0].pods[-1])
        return _FilePod(kube, container, log).copy(run, point, path, folder)


def _copy_locally(volume: Path, run: str, point: str | None, path: str, folder: Path) -> Copied:
    listing = volume_files.list_files(volume, run, point, path)
    name = volume_files.check_path(path).name
    target = (folder / name).resolve()
    for kept in (volume / "runs", volume / "once", volume / listing.parent / name):
        if target.is_relative_to(kept.resolve()) or kept.resolve().is_relative_to(target):
            raise InputError(f"{folder / name} would write over the files of {kept}; give another folder")
    with progress_bar(path) as progress:
        receiver = Receiver(listing, folder, progress)
        for frame, payload in volume_files.read_files(volume, receiver.request()):
            receiver.take(frame, payload)
    return receiver.copied


@dataclass
class _FilePod:
    """A pod in which `trainlane volume-files` answers."""

    kube: Kube
    container: Container
    log: Log

    def copy(self, run: str, point: str | None, path: str, folder: Path) -> Copied:
        output = bytearray()

        def ask_for_listing() -> None:
            output.clear()
            self._ask(["list", *([f"--point={point}"] if point else []), "--", run, path], output.extend)

        self._retrying(ask_for_listing, lambda: None)
        with progress_bar(path) as progress:
            receiver = Receiver(Listing.model_validate_json(output), folder, progress)
            self._retrying(partial(self._read, receiver), lambda: receiver.copied.fetched_bytes)
        return receiver.copied

    def _read(self, receiver: Receiver) -> None:
        if not receiver.finished:
            request = receiver.request().model_dump_json().encode() + b"\n"
            self._ask(["read"], volume_files.Decoder(receiver.take).feed, [request])
        if not receiver.finished:
            raise TransientError(f"the pod {self.container.pod} sent only a part of the files")

    def _ask(
        self, arguments: list[str], output: Callable[[bytes], object], stdin: Iterable[bytes] | None = None
    ) -> None:
        errors, command = bytearray(), ["trainlane", "volume-files", *arguments]
        status = run_in_pod(self.kube, self.container, command, output, errors.extend, stdin=stdin)
        last = errors.decode(errors="replace").strip().rpartition("\n")[2]
        if status and last.startswith("error: "):
            raise (InputError if status == EXIT_BAD_INPUT else WorkError)(last.removeprefix("error: "))
        if status:
            raise WorkError(
                f"the pod {self.container.pod} ended the copy with the status {status}; it may have been "
                f"stopped, or its image may be an older trainlane's: {last}"
            )

    def _retrying(self, call: Callable[[], None], position: Callable[[], object]) -> None:
        """Call again after a lost connection, for as long as `position` keeps changing."""
        pauses, reached = iter(_PAUSES_S), position()
        while True:
            try:
                return call()
            except TransientError as error:
                if position() != reached:
                    pauses, reached = iter(_PAUSES_S), position()
                if (pause_s := next(pauses, None)) is None:
                    raise WorkError(f"{error}; the same command goes on from where this one got") from None
                self.log(f"{error}; trying again")
                time.sleep(pause_s)
