"""Which of the user, the log and the step hook gives each figure.

What the user gives wins. Next is what a log gives for each step. The hook supplies the rest, and replaces
means over a whole session.
"""

from collections.abc import Collection
from typing import NamedTuple

from trainlane.analysis.metrics.attempt_logs import AttemptLogs
from trainlane.analysis.metrics.column import Column
from trainlane.analysis.metrics.hook_records import GIVEN_FORMATS, HookedAttempt
from trainlane.analysis.metrics.records import PER_STEP, Records
from trainlane.analysis.metrics.rules import Rules
from trainlane.analysis.metrics.steady_state import mean, spread, trimmed, warmup
from trainlane.analysis.metrics.summary import Numbers, derive_rates, reduce_records
from trainlane.configs.schema.metrics import Source

_TOKEN_RATES = ("tokens_per_s", "tokens_per_s_per_device")
_SPEEDS = ("step_time_s", "samples_per_s", "samples_per_s_per_device", *_TOKEN_RATES)
_OF_THE_CURVE = ("steps", "warmup_skipped", "loss", "first_loss", "nonfinite_losses", "grad_norm")
_WORK = ("samples", "tokens", "padded_tokens")


class Sourced(NamedTuple):
    numbers: Numbers
    sources: dict[str, Source]
    conventions: dict[str, str]
    """`token_count`, where it is known whether tokens include padding."""


def choose_sources(
    numbers: Numbers, logs: AttemptLogs, hook: HookedAttempt | None, rules: Rules, *, hook_leads: bool
) -> Sourced:
    """Return the logs' numbers with what the hook adds to them or replaces in them."""
    own = _fields(logs, GIVEN_FORMATS)
    logged = _fields(logs, logs.parsed.keys() - {"tqdm"})  # a progress bar's rate is smoothed
    gives_tokens = bool(rules.tokens_per_step or rules.seq_len or own & {"tokens", "seq_len", *_TOKEN_RATES})
    sources: dict[str, Source] = {
        "loss": "given" if "loss" in own else "log",
        "step_time_s": "given" if own.intersection(_SPEEDS) else "log",
        "tokens_per_s": "given" if gives_tokens else "log",
    }
    is_padded = _is_padded(logs, rules)
    if hook:
        curve = {
            k: v for k, v in reduce_records(hook.log, rules.skip, 0).items() if k.startswith(_OF_THE_CURVE)
        }
        if (
            "loss" in curve
            and logs.main.records.loss_is_guess
            and not hook.counts_other_steps(logs.main.records)
        ):
            numbers = {name: value for name, value in numbers.items() if name not in ("loss", "first_loss")}
        if "loss" in curve and (hook_leads or "loss" not in numbers):
            sources["loss"] = "hook"
        numbers = numbers | curve if hook_leads else curve | numbers
    if hook and (measured := _steady(hook.records, rules)):
        has_other_steps = not hook_leads and hook.counts_other_steps(logs.main.records)
        keeps_time = logged.intersection(_SPEEDS) or has_other_steps
        keeps_tokens = gives_tokens or "tokens" in logged or (keeps_time and numbers.keys() & _TOKEN_RATES)
        if not keeps_tokens and "tokens" in measured:
            sources["tokens_per_s"], is_padded = "hook", hook.is_padded
        else:
            measured = {name: value for name, value in measured.items() if "tokens" not in name}
        if keeps_time:
            numbers = _with_rates(numbers, measured)
        else:
            numbers, sources["step_time_s"] = _with_step_time(numbers, measured, logged, rules), "hook"
        if not has_other_steps:
            numbers |= _batch(hook.records, measured.keys() - logged)
    has_tokens = is_padded is not None and numbers.keys() & _TOKEN_RATES
    conventions = {"token_count": "padded" if is_padded else "unpadded"} if has_tokens else {}
    known = {
        name: source for name, source in sources.items() if numbers.keys() & {name, f"{name}_per_device"}
    }
    return Sourced(numbers, known, conventions)


def _fields(logs: AttemptLogs, formats: Collection[str]) -> set[str]:
    """Return the fields that these formats give for each step, and not once for a whole session."""
    chosen = (log.records for name, log in logs.parsed.items() if name in formats)
    return {field for records in chosen for field in records.columns.keys() - records.facts.keys()}


def _steady(records: Records, rules: Rules) -> Numbers:
    """Return the mean step time after warm-up, and the work that was done in so much time."""
    timed, times = Records(), records.columns.get("step_time_s", Column())
    timed.keys = keys = times.keys
    timed.columns["step_time_s"] = times
    skipped = warmup(timed, rules.skip, None)
    if not (steady := trimmed(timed.values("step_time_s", skipped), rules.trim)):
        return {}
    numbers = {"step_time_s": mean(steady)}
    if (variation := spread(steady)) is not None:
        numbers["step_time_cv"] = variation
    for name in (name for name in _WORK if name in records.columns):
        counts = records.columns[name].as_dict()
        if all(key in counts for key in keys[skipped:]):
            numbers[name] = mean([counts[key] for key in keys[skipped:]])
    return numbers


def _batch(records: Records, names: Collection[str]) -> Numbers:
    """Return the mean batch of all steps. Parity compares it, so it must not depend on a chip's warm-up."""
    means = {name: mean(records.values(name)) for name in _WORK if name in names}
    batch = {metric: means[name] for name, metric in PER_STEP.items() if name in means}
    return batch | (
        {"padding": 1 - means["tokens"] / means["padded_tokens"]} if "padded_tokens" in means else {}
    )


def _with_rates(numbers: Numbers, measured: Numbers) -> Numbers:
    """Add the rates that the log lacks. It may count other steps, so only rates carry over."""
    rates = derive_rates(measured, {name: numbers[name] for name in numbers.keys() & {"devices", "seq_len"}})
    return {name: value for name, value in rates.items() if name in (*_SPEEDS[1:], "seq_len")} | numbers


def _with_step_time(numbers: Numbers, measured: Numbers, logged: set[str], rules: Rules) -> Numbers:
    """Derive all speeds anew, from the hook's step time and the best count of a step's work."""
    work = {}
    for name in ("samples", "tokens"):
        of_log = numbers.get(f"{name}_per_step") or numbers.get(f"{name}_per_s", 0) * numbers.get(
            "step_time_s", 0
        )
        work[name] = of_log if name in logged else measured.get(name) or of_log
    if rules.tokens_per_step:
        work["tokens"] = rules.tokens_per_step
    elif (rules.seq_len or "seq_len" in logged) and work["samples"] and "tokens" not in logged:
        work["tokens"] = work["samples"] * numbers.get("seq_len", 0)
    stale = {*_SPEEDS, "step_time_cv", "throughput_cv", "samples_per_step", "tokens_per_step"}
    stale |= {"seq_len"} if "tokens" in measured else set()
    kept = {name: value for name, value in numbers.items() if name not in stale}
    fresh = {name: value for name, value in (measured | work).items() if value and name != "padded_tokens"}
    return derive_rates(kept | fresh, {})


def _is_padded(logs: AttemptLogs, rules: Rules) -> bool | None:
    """Return whether the tokens that the user or a log gives include padding, if that is known."""
    records = logs.main.records
    if rules.tokens_per_step:
        return None
    if records.tokens_are_unpadded:
        return False
    counts_tokens = (_fields(logs, logs.parsed) | records.facts.keys()) & {"tokens", *_TOKEN_RATES}
    return None if counts_tokens else True  # they are samples times a length
