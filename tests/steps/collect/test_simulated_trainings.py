"""Trainings whose truth is known, in every format: each metric is right, live and in `collect` alike."""

import math
import os
from dataclasses import replace
from itertools import product

import pytest

from tests.support.simulated_logs import PATTERNS, PRINTERS, Lines
from tests.support.simulated_trainings import SAMPLES, SHUTDOWN_S, TOKENS, record_by_hook, simulate, write_job
from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.analysis.metrics.live import LiveLog
from trainlane.configs.schema.metrics import LOG_FORMATS, RESULT_FORMATS
from trainlane.steps.collect.step import collect

SEEDS = range(1, 1 + int(os.environ.get("SIMULATED_TRAININGS", "5")))


def test_every_format_of_a_trainings_output_is_simulated():
    others = {"nccl-tests", "hccl-test", "lightning-csv", *RESULT_FORMATS}
    assert {name.partition(",")[0] for name in PRINTERS} == set(LOG_FORMATS) - others


def truth(simulation, skipped, *, whole_session):
    records = simulation.records(simulation.attempts[-1])
    steady = records if whole_session else [each for each in records[skipped:] if not each[0].is_first]
    times = [step.seconds for covered in steady for step in covered]
    return {
        "steps": len(records),
        "first_loss": simulation.curve[simulation.every - 1].loss,
        "loss": records[-1][-1].loss,
        "nonfinite_losses": sum(math.isnan(covered[-1].loss) for covered in records),
        "step_time_s": sum(times) / len(times),
        "samples_per_s": SAMPLES * len(times) / sum(times),
        "tokens_per_s": TOKENS * len(times) / sum(times),
    }


def add_hook_records(job_folder, simulation, pieces):
    folders = sorted(job_folder.glob("attempt-*"))
    for folder, steps, ((_, first_line_at), *_) in zip(folders, simulation.attempts, pieces, strict=True):
        record_by_hook(folder, steps, first_line_at - 1)
    return folders


@pytest.mark.parametrize(("seed", "hooked"), [*product(SEEDS, [False]), *product(SEEDS[:-2], [True])])
@pytest.mark.parametrize("name", PRINTERS)
def test_metrics_findings_and_live_progress_are_true(tmp_path, name, seed, hooked):
    simulation, log_format = simulate(seed), name.partition(",")[0]
    patterns = PATTERNS if name == "patterns" else {}
    rules = {"tokens_per_step": TOKENS, "seq_len": TOKENS // SAMPLES, "patterns": patterns}
    request, pieces = write_job(tmp_path, simulation, PRINTERS[name], {"devices": 1, "metrics": rules})
    if hooked:
        add_hook_records(tmp_path / request.folder, simulation, pieces)
    result = collect(request, tmp_path, lambda line: None)

    assert result.log_format == log_format
    expected = truth(simulation, result.metrics["warmup_skipped"], whole_session=name == "hf-trainer")
    if result.sources["step_time_s"] == "hook":  # its warm-up is ten steps, however few are printed
        by_step = truth(replace(simulation, every=1), 10, whole_session=False)
        expected |= {metric: by_step[metric] for metric in ("step_time_s", "samples_per_s", "tokens_per_s")}
    found = {metric: result.metrics.get(metric) for metric in expected}
    assert found == pytest.approx(expected, rel=0.01, nan_ok=True)
    assert result.cause == ("nan-loss" if "last nan" in simulation.traits else None)
    assert [finding.kind for finding in result.findings] == ["nonfinite-loss"] * ("nan" in simulation.traits)
    rows = (tmp_path / request.folder / "steps.csv").read_text().split()[1:]
    curve = [covered[-1].loss for covered in simulation.records(simulation.curve)]
    assert [float(row.split(",")[1]) for row in rows] == pytest.approx(curve, nan_ok=True)
    repeated = simulation.attempts[-1][:20] if "kill" in simulation.traits else []
    assert result.time.repeated_s == pytest.approx(sum(step.seconds for step in repeated[1:]), rel=0.15)
    assert result.time.lost_s == pytest.approx(SHUTDOWN_S * bool(repeated), abs=0.1)

    live = LiveLog(patterns=patterns)
    arrived = [record for text, _ in pieces[-1] for record in live.feed(text.encode())]
    assert (live.format, sum(record.loss is not None for record in arrived)) == (log_format, found["steps"])
    assert live.nonfinite.length == ("last nan" in simulation.traits)
    if not live.nonfinite.length:
        assert live.latest.loss == found["loss"]
    if live.total_steps:
        assert live.total_steps - live.latest.step in (0, 1)  # some count from 0


@pytest.mark.parametrize("seed", SEEDS)
def test_the_step_hooks_records_are_true(tmp_path, seed):
    simulation = replace(simulate(seed), every=1)
    request, pieces = write_job(tmp_path, simulation, lambda: Lines("", ""), {"devices": 1})
    folders = add_hook_records(tmp_path / request.folder, simulation, pieces)
    result = collect(request, tmp_path, lambda line: None)

    expected = truth(simulation, result.metrics["warmup_skipped"], whole_session=False)
    found = {metric: result.metrics.get(metric) for metric in expected}
    assert found == pytest.approx(expected, rel=0.01, nan_ok=True)
    assert result.cause == ("nan-loss" if "last nan" in simulation.traits else None)
    assert [finding.kind for finding in result.findings] == ["nonfinite-loss"] * ("nan" in simulation.traits)
    rows = [row.split(",") for row in (tmp_path / request.folder / "steps.csv").read_text().split()[1:]]
    assert [int(row[0]) for row in rows] == list(range(1, len(simulation.curve) + 1))
    assert [float(row[1]) for row in rows] == pytest.approx([it.loss for it in simulation.curve], nan_ok=True)
    repeated = simulation.attempts[-1][:20] if "kill" in simulation.traits else []
    assert result.time.repeated_s == pytest.approx(sum(step.seconds for step in repeated[1:]), rel=0.15)

    live = LiveHook(folders[-1])
    live.poll()
    assert live.nonfinite.length == ("last nan" in simulation.traits)
    assert (live.latest.step, live.latest.loss) == pytest.approx(
        (int(rows[-1][0]), found["loss"]), nan_ok=True
    )
