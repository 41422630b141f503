"""A job's verdict, from its exit, its health, `expect` and parity. No other code decides it.

`decide` reads only what a result holds, so every step that learns something new calls it again.
"""

import math
from collections.abc import Mapping

from trainlane.analysis.runs.expectations import unmet, with_findings
from trainlane.analysis.runs.formatting import as_number
from trainlane.analysis.runs.parity import describe_parity
from trainlane.analysis.runs.series import PARITY, UPLOAD, was_measured
from trainlane.configs.schema.job import JOB_INPUT
from trainlane.core.records.results import Failure, Finding, JobResult

PENDING = "its parity is pending"
_ACCEPTED = "accepted "
_PARITY_ADVICE = {
    "differs": "The report charts the error by step. An error from the first step points to the weights, the "
    "data or the seed; one that grows, to the precision or a kernel. A run with --explain tells them apart. "
    "If need be, raise `parity.tolerance`.",
    "unknown": "Both jobs must succeed, and log their loss at the same steps with the same batch size. "
    "If the loss is printed but not read: trainlane resume RUN --set jobs.JOB.metrics.patterns.loss=REGEX",
}


def decide(result: JobResult, others: Mapping[str, JobResult]) -> JobResult:
    """Return the result with its status, and with the reason, if any, why its output is `withheld`.

    `others` are the point's jobs by name. Those whose files this job read must have been decided.
    """
    result = _with_accepted_findings(result)
    if not was_measured(result):
        return result
    withheld = withholding(result) or _inherited(result, others)
    failure = unmet(result.checks, result.metrics, result.lost_ends) or _parity_failure(result)
    if not failure and result.waiting_uploads and withheld not in (None, PENDING):
        failure = Failure(
            message=f"nothing was uploaded to {', '.join(result.waiting_uploads)}, since {withheld}",
            cause=UPLOAD,
            advice="The output is on the volume. Name a finding that is expected under the job's `accept`; "
            "for this run: trainlane resume RUN --set 'jobs.JOB.accept=[KIND]'",
        )
    elif not failure and result.cause == UPLOAD and not result.withheld:
        failure = result.failure  # the bucket refused it
    verdict = {"status": "failed" if failure else "succeeded", "cause": failure and failure.cause}
    return result.model_copy(update={**verdict, "failure": failure, "withheld": withheld})


def withholding(result: JobResult) -> str | None:
    """Return why a job's own training or parity forbids publishing its output, if it does."""
    if flaw := training_flaw(result):
        return f"it has the finding {flaw}"
    if _parity_failure(result):
        return "it failed parity"
    if not result.parity or result.parity.verdict != "pending":
        return None
    # Without the key, a loss that differs is a finding, which only a bound on `findings` makes a failure.
    return PENDING if result.parity.required or any(it.metric == "findings" for it in result.checks) else None


def training_flaw(result: JobResult) -> str | None:
    """Return the kind of a finding which shows that the job did not train as it should."""
    if (
        not math.isfinite(as_number(result.metrics.get("loss")) or 0)
        and "nonfinite-loss" not in result.accept
    ):
        return "nonfinite-loss"
    return next((each.kind for each in result.findings if each.spec.withholds), None)


def lets_later_jobs_run(result: JobResult) -> bool:
    """Return whether the jobs that need this one may start. They never wait for its parity."""
    return result.status == "succeeded" or result.cause == PARITY


def _inherited(result: JobResult, others: Mapping[str, JobResult]) -> str | None:
    """Return why the output is withheld for the sake of a job that it was made from, as by a conversion."""
    read = (JOB_INPUT.fullmatch(used.source) for used in result.inputs.values())
    sources = {match[1]: others[match[1]] for match in read if match and match[1] in others}
    for name, source in sources.items():
        if source.cut_short:
            return f"it was made from the job {name}, which was ended at max_steps"
        has_failed = source.status != "succeeded" and source.cause != UPLOAD
        if has_failed or source.withheld not in (None, PENDING):
            why = "it failed" if source.withheld in (None, PENDING) else source.withheld
            return f"it was made from the job {name}, and {why}"
    return PENDING if any(source.withheld for source in sources.values()) else None


def _parity_failure(result: JobResult) -> Failure | None:
    parity = result.parity
    if parity is None or not parity.required or parity.verdict in ("matches", "pending"):
        return None
    return Failure(message=describe_parity(parity), cause=PARITY, advice=_PARITY_ADVICE[parity.verdict])


def _with_accepted_findings(result: JobResult) -> JobResult:
    """Add the finding of a parity that nobody asked for, and turn the findings in `accept` into notes."""
    found = [each for each in (*result.findings, *result.accepted) if each.kind != PARITY]
    if result.parity and result.parity.verdict == "differs" and not result.parity.required:
        found.append(Finding(kind="parity", message=describe_parity(result.parity)))
    accepted = [each for each in found if each.kind in result.accept]
    notes = [note for note in result.notes if not note.startswith(_ACCEPTED)]
    notes += [f"{_ACCEPTED}{each.kind}: {each.message}" for each in accepted]
    result = with_findings(result, [each for each in found if each not in accepted])
    return result.model_copy(update={"accepted": accepted, "notes": notes})
