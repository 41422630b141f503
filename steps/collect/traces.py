"""What a job's traces add to its result, and what must be left out of it because of them."""

from trainlane.analysis.explain.speed import NOT_TRACED, SPEED_FILE, TraceSummary, speed_of
from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.analysis.probe.traces import RankTrace, rank_traces
from trainlane.configs.errors import InputError
from trainlane.core.nfs import fresh
from trainlane.core.records.explanation import EXPLAIN_FOLDER
from trainlane.core.records.results import JobResult
from trainlane.core.redact import can_mask, mask_record, secret_values
from trainlane.probe import layout
from trainlane.steps.collect.contributions import Contribution, FinishedJob
from trainlane.steps.train.job_traces import keep_trace


def traced_speed(job: FinishedJob, result: JobResult) -> Contribution:
    """Summarise an explained job's trace, for the report step to compare with its baseline's."""
    if result.explanation is None:
        return Contribution()
    traces = [each for each in rank_traces(job.attempt_folders[-1]) if each.request == layout.EXPLAIN_TRACE]
    if not traces or not traces[0].state.steps:
        return _untraced(
            _reason(job, result, traces) if "warmup_skipped" in result.metrics or traces else None
        )
    path, trace = job.volume / job.request.folder / EXPLAIN_FOLDER / SPEED_FILE, fresh(traces[0].file)
    if trace.is_file() and not trace.is_symlink():
        from trainlane.analysis.explain.trace_summary import summarise_trace

        try:
            mask_record(summarise_trace(trace), secret_values(job.request.job.secrets)).save(path)
        except InputError as error:
            return _untraced(str(error))
    speed = speed_of(TraceSummary.require(path))
    return Contribution(fields={"explanation": result.explanation.model_copy(update={"speed": speed})})


def kept_traces(job: FinishedJob, result: JobResult) -> Contribution:
    """Move the traces to where `cp` finds them. A rank that we slowed is no straggler."""
    spec, traces = job.request.job, rank_traces(job.attempt_folders[-1])
    if can_mask(spec.secrets):
        for trace in traces:
            keep_trace(trace, spec.name, secret_values(spec.secrets))
    slowed = {each.rank for each in traces if each.state.after}
    findings = [each for each in result.findings if each.kind != "straggler" or each.rank not in slowed]
    return Contribution(fields={"findings": findings})


def _untraced(reason: str | None) -> Contribution:
    return Contribution(notes=[f"{NOT_TRACED}: {reason}"] if reason else [])


def _reason(job: FinishedJob, result: JobResult, traces: list[RankTrace]) -> str:
    if traces:
        return traces[0].state.problem or "the job ended while the profiler ran"
    if not job.request.job.probe:
        return "the job has `probe: false`"
    if not LiveHook(job.attempt_folders[-1]).poll():
        return "the step hook saw no steps of a PyTorch optimizer"
    if result.status != "succeeded":
        return "the job failed before its last steps"
    return "the job made too few steps; give an --explain-steps of 3 or more that it reaches"
