"""Pinning each distinct input of a plan, once."""

import re
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.configs.loading.pipeline_file import local_path
from trainlane.configs.plan import Bundle, Plan, PlannedInput
from trainlane.configs.schema.inputs import Input, is_local, is_run_output
from trainlane.core.http.tokens import host_of
from trainlane.core.records.contracts import StageRequest, digest
from trainlane.core.storage import packed_folders
from trainlane.steps.pin_inputs.earlier_pins import EarlierPins
from trainlane.steps.pin_inputs.run_outputs import find_run_output
from trainlane.steps.pin_inputs.shared_pins import pin_key
from trainlane.steps.staging import api as staging

_AT_ONCE = 4


def content_key(planned: PlannedInput) -> str:
    """Return a key that is equal for inputs that differ only in how a job sees them."""
    return digest([planned.section, planned.spec.content()])


def pin_inputs(
    run: str, bundle: Bundle, plan: Plan, volume: Path, log: Callable[[str], None]
) -> dict[str, StageRequest]:
    """Pin each distinct input, and return its staging request by its `content_key`."""
    is_packed = bundle.base is None  # as on every cluster
    sources = {str(planned.spec.source) for point in plan.points for planned in point.inputs.values()}
    git_hosts = sorted({host_of(source) for source in sources if source.startswith("git+")} - {""})
    site = staging.StagingContext(volume, bundle.cluster.buckets, log, is_packed, git_hosts)
    earlier = EarlierPins(bundle, volume)
    distinct = {
        content_key(planned): (variable, planned)
        for point in plan.runnable
        for variable, planned in point.inputs.items()
    }

    def request(key: str) -> StageRequest:
        variable, planned = distinct[key]
        readable = re.sub(r"[^a-z0-9]+", "-", variable.lower()).strip("-")[:30]
        name = f"{readable or 'input'}-{key[:8]}"
        if earlier.run and not earlier.has(name):
            log(f"{planned.section}.{variable} is not as in {earlier.run}, so it is taken as it is now")
        try:
            source, spec, pin = earlier.staged(name) or _pin(
                earlier.narrowed(name, planned), bundle, site, earlier.commit(name)
            )
            earlier.require_same(name, pin)
        except TrainlaneError as error:
            error.args = (f"{planned.section}.{variable}: {error}",)
            raise
        return StageRequest(
            id=name,
            run=run,
            section=planned.section,
            source=source,
            spec=spec,
            pin=pin,
            buckets=bundle.cluster.buckets,
            git_hosts=git_hosts,
        )

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(distinct, pool.map(request, distinct), strict=True))


def shared_revisions(plan: Plan, stagings: Mapping[str, StageRequest]) -> dict[str, str]:
    """Return the revisions that a sweep's other clusters must have too, by `pin_key`."""
    return {
        key: stagings[content_key(planned)].pin.revision
        for point in plan.runnable
        for planned in point.inputs.values()
        if (key := pin_key(planned))
    }


def _pin(
    planned: PlannedInput, bundle: Bundle, site: staging.StagingContext, commit: str | None
) -> tuple[str, Input, staging.Pin]:
    """Return the source as results name it, the input as a staging step can fetch it, and its pin."""
    spec, source = planned.spec, str(planned.spec.source)
    if is_run_output(spec.source):
        source, on_volume = find_run_output(source, site.volume)
        spec = spec.model_copy(update={"source": on_volume})
        return source, spec, staging.pin(spec, planned.section, site)
    if not is_local(spec.source):
        given = bundle.sharding.revisions.get(pin_key(planned) or "") if bundle.sharding else None
        pin = staging.pin(spec, planned.section, site, given=commit or given)
        return pin.source, spec, pin
    if bundle.base is not None:
        spec = spec.model_copy(update={"source": str(local_path(source, bundle.base))})
        return source, spec, staging.pin(spec, planned.section, site)
    # Only this pod has the packed copy, so it stages it too.
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = packed_folders.unpack(planned, bundle, Path(scratch))
        staged = staging.stage(spec.model_copy(update={"source": str(unpacked)}), planned.section, site)
    return source, spec, staged.pin
