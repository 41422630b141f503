"""The pins that `rerun` takes over from an earlier run."""

from pathlib import Path

from trainlane.configs.errors import WorkError
from trainlane.configs.plan import Bundle, PlannedInput
from trainlane.configs.schema.inputs import Input
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import (
    RUN_FILE,
    PinnedInput,
    RunRecord,
    StageRequest,
    run_folder,
    stage_request_file,
)
from trainlane.core.records.pin import Pin
from trainlane.core.storage.open import open_store
from trainlane.steps.staging.pinning import LISTING


class EarlierPins:
    """An input is known by the id of its staging step, which names its variable and its content."""

    def __init__(self, bundle: Bundle, volume: Path) -> None:
        """There are none unless the bundle is a rerun's."""
        self.run, self._volume = bundle.reruns, volume
        self._inputs: dict[str, tuple[str, PinnedInput]] = {}
        if not self.run:
            return
        key, cluster = f"{run_folder(self.run)}/{RUN_FILE}", bundle.cluster
        record = RunRecord.load(volume / key)
        if record is None and cluster.store:
            record = RunRecord.get(open_store(cluster.store, cluster.buckets), key)
        if record is None:
            raise WorkError(
                f"the inputs of {self.run} are not known: it ended before it pinned them, or has been "
                "deleted; start its pipeline file again"
            )
        self._inputs = {_content(name): (name, pinned) for name, pinned in record.inputs.items()}

    def has(self, staging: str) -> bool:
        return _content(staging) in self._inputs

    def staged(self, staging: str) -> tuple[str, Input, Pin] | None:
        """Return the input as the earlier run staged it, if the volume has a copy that cannot change."""
        if not (self.run and self.has(staging)):
            return None
        file = stage_request_file(self.run, self._inputs[_content(staging)][0])
        request = StageRequest.load_intact(self._volume / file)
        if not request or str(request.spec.source).startswith("volume://"):
            return None
        return (request.source, request.spec, request.pin) if self._is_there(request.pin) else None

    def narrowed(self, staging: str, planned: PlannedInput) -> PlannedInput:
        """Return the input with the earlier run's name in place of a pipeline's, as `run://` takes both."""
        source = self._inputs[_content(staging)][1].source if self.has(staging) else ""
        spec = planned.spec.model_copy(update={"source": source})
        return planned.model_copy(update={"spec": spec}) if source.startswith("run://") else planned

    def commit(self, staging: str) -> str | None:
        revision = self._inputs[_content(staging)][1].revision if self.has(staging) else None
        return None if not revision or revision.startswith(LISTING) else revision

    def require_same(self, staging: str, pin: Pin) -> None:
        if self.has(staging) and (earlier := self._inputs[_content(staging)][1]).revision != pin.revision:
            raise WorkError(
                f"{earlier.source} has changed since {self.run} used it, and the volume has no copy of what "
                "it was; start the pipeline file again to take it as it is now"
            )

    def _is_there(self, pin: Pin) -> bool:
        return fresh(self._volume / pin.path).exists()


def _content(staging: str) -> str:
    return staging.rpartition("-")[2]
