"""Comparing a job with its baseline by their set-up and their first pass."""

from trainlane.analysis.explain.explained_job import ExplainedJob
from trainlane.analysis.explain.layer_record import LAYERS_FILE, JobLayers, LayerRecord
from trainlane.analysis.explain.numbers import judge_numbers
from trainlane.analysis.runs.environment import VARIABLE, differences, whole_environment
from trainlane.analysis.runs.series import settings
from trainlane.configs.errors import WorkError
from trainlane.core.records.explanation import Numbers
from trainlane.core.redact import mask_setting


def compare_first_pass(ours: ExplainedJob, theirs: ExplainedJob) -> dict[str, object]:
    """Return the `setup` and the `numbers` of an explanation."""
    own, other = _records(ours), _records(theirs)
    # What only a running process shows must come from both, or it would seem to be unset in one.
    seen = [ranks[min(ranks)] for ranks in (other, own) if ranks and ranks[min(ranks)].calls]
    before, after = seen if len(seen) == 2 else (LayerRecord(), LayerRecord())
    setup = differences(_setup(theirs, before), _setup(ours, after))
    if own and other:
        return {"setup": setup, "numbers": judge_numbers(own, other)}
    note = (
        f"There is no record of the {'baseline' if own else 'job'}'s first pass: that takes an explained run "
        "with the probe, PyTorch 2.1 or later and an optimizer."
    )
    return {"setup": setup, "numbers": Numbers(note=note)}


def _records(job: ExplainedJob) -> dict[int, LayerRecord]:
    try:
        return JobLayers.parse(job.summary(LAYERS_FILE) or b"{}", LAYERS_FILE).ranks
    except WorkError:
        return {}


def _setup(job: ExplainedJob, record: LayerRecord) -> dict[str, str]:
    result = job.result
    params = {name: value for name, value in settings(job.name, result.params).items() if "." not in name}
    params |= result.tuning.best if result.tuning else {}
    variables = {name: mask_setting(name, value) for name, value in params.items()} | record.variables
    return (
        whole_environment(result, job.run.result.origin)
        | {VARIABLE + name: value for name, value in variables.items()}
        | {"nodes": str(result.nodes), "devices": str(result.devices)}
        | record.settings
    )
