import math
import random
import subprocess
from statistics import mean, stdev

import pytest

from bench.collect import PIPELINE
from tests.support.logs import json_lines, paddle_line, write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.configs.errors import InputError
from trainlane.configs.schema.job import Metrics


@pytest.fixture
def collect(tmp_path):
    return lambda text, *rules, **options: collect_logs(write_logs(tmp_path, text), *rules, **options)


def test_skip_10_trim_2_equals_the_awk_of_paddles_guide(tmp_path):
    rng = random.Random(1)
    paths = write_logs(
        tmp_path, "".join(paddle_line(n, round(rng.uniform(900, 4100), 4)) for n in range(1, 61))
    )
    awk = subprocess.run(["sh", "-c", PIPELINE, paths[0]], capture_output=True, text=True, check=True)
    throughput, _, allocated, _, reserved = awk.stdout.split()
    summary = collect_logs(paths, Metrics(skip=10, trim=2)).summary
    assert summary["tokens_per_s_per_device"] == pytest.approx(float(throughput), abs=1e-6)
    assert [summary["peak_memory_gib"], summary["peak_reserved_memory_gib"]] == [
        float(allocated),
        float(reserved),
    ]


@pytest.mark.parametrize("trim", [0, 2, 12])
def test_mean_and_spread_are_of_the_records_that_remain(collect, trim):
    times = [1 + step * 7 % 40 / 100 for step in range(41)]
    summary = collect(json_lines(40, step_time_s=times.__getitem__), Metrics(skip=3, trim=trim)).summary
    kept = sorted(times[4:])[trim : 37 - trim]
    assert summary["step_time_s"] == pytest.approx(mean(kept))
    assert summary["step_time_cv"] == pytest.approx(stdev(kept) / mean(kept))


@pytest.mark.parametrize(
    ("count", "slow", "skipped"), [(1, 0, 0), (5, 0, 1), (40, 0, 4), (500, 0, 10), (40, 7, 7)]
)
def test_automatic_warm_up(collect, count, slow, skipped):
    summary = collect(json_lines(count, step_time_s=lambda step: 9 if step <= slow else 2)).summary
    assert (summary["warmup_skipped"], summary["step_time_s"]) == (skipped, 2)


def test_too_short_a_run_has_no_speed_and_says_why(collect):
    result = collect(json_lines(14, loss=1, tokens_per_s=50), Metrics(skip=10, trim=2))
    assert result.summary == {
        "steps": 14,
        "loss": 1,
        "first_loss": 1,
        "nonfinite_losses": 0,
        "warmup_skipped": 10,
    }
    assert "leave too few of the 14 records" in result.notes[0]


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"step_time_s": 2}, Metrics(tokens_per_step=1024, seq_len=64)),
        ({"step_time_s": 2, "samples": 16, "tokens": 1024}, Metrics()),
        ({"samples_per_s": 8, "seq_len": 64}, Metrics(tokens_per_step=1024)),
        ({"tokens_per_s": 512, "step_time_s": 2, "seq_len": 1}, Metrics(seq_len=64)),
    ],
)
def test_rates_follow_from_whichever_figures_are_known(collect, fields, rules):
    summary = collect(json_lines(3, **fields), rules, devices=4).summary
    names = (
        "step_time_s",
        "samples_per_s",
        "samples_per_s_per_device",
        "tokens_per_s",
        "tokens_per_s_per_device",
    )
    assert [summary[name] for name in names] == [2, 8, 2, 512, 128]


def test_nothing_is_guessed(collect):
    assert collect(json_lines(1, step_time_s=2)).summary == {
        "steps": 1,
        "warmup_skipped": 0,
        "step_time_s": 2,
    }


def test_megatrons_start_up_output_gives_devices_and_sequence_length(collect):
    summary = collect(
        "using world size: 8, data-parallel size: 8\n  encoder_seq_length .... 7\n  seq_length .... 4096\n"
        " iteration 1/ 9 | elapsed time per iteration (ms): 2000.0 | global batch size: 16 | lm loss: 1.0 |\n"
        "[Rank 0] memory (MB) | allocated: 1.0 | max allocated: 2048.0 | max reserved: 3072.0\n"
    ).summary
    assert (summary["tokens_per_s_per_device"], summary["peak_memory_gib"]) == (4096, 2)


def test_the_trainers_final_figures_survive_skip_and_trim(collect):
    summary = collect(
        "{'loss': 2.0, 'epoch': 1.0}\n100%|##| 440/440 [5:29:28<00:00, 44.93s/it]\n"
        "{'train_runtime': 19768.0, 'train_samples_per_second': 0.178, 'train_steps_per_second': 0.022}\n",
        Metrics(skip=10, trim=2),
    ).summary
    assert (summary["samples_per_s"], summary["step_time_s"]) == (0.178, 19768 / 440)


def test_bandwidth_is_over_all_message_sizes(collect):
    summary = collect(json_lines(3, bytes=1024, busbw_gbs=lambda step: step * step)).summary
    assert summary == {"steps": 3, "peak_busbw_gbs": 9, "avg_busbw_gbs": pytest.approx(14 / 3)}


@pytest.mark.parametrize("spelling", [math.nan, "NaN"])
def test_a_nan_loss_is_reported(collect, spelling):
    result = collect(json_lines(3, loss=lambda step: 2 if step == 1 else spelling))
    assert math.isnan(result.summary["loss"])
    assert result.notes == ["the loss is NaN or infinite in 2 of 3 records"]


def test_other_numbers_are_the_users_own_metrics(collect):
    summary = collect(json_lines(3, loss=1, accuracy=lambda step: step / 4, done=True, phase="a")).summary
    assert (summary["accuracy"], summary["accuracy_mean"]) == (0.75, 0.625)
    assert not {"done", "phase"} & summary.keys()


def test_patterns_alone_make_records(collect):
    patterns = {"step": r"it (\d+)", "loss": r"cost=(\S+)", "tokens_per_s": r"tps (\S+)", "f1": r"F1 (\S+)"}
    result = collect("it 1 cost=3.5,\n  tps 1,200\nit 2 cost=2.5\n  tps 1,400\n", Metrics(patterns=patterns))
    assert (result.format, result.throughput_unit) == ("patterns", "tokens/s")
    assert [(step["step"], step["loss"], step["throughput"]) for step in result.steps] == [
        (1, 3.5, 1200),
        (2, 2.5, 1400),
    ]
    assert result.notes == ["the pattern for f1 found no number"]


def test_the_first_group_of_a_pattern_is_its_value(collect):
    assert collect("acc=1.5\n", Metrics(patterns={"acc": r"acc=(\d+(\.\d+)?)"})).summary["acc"] == 1.5


@pytest.mark.parametrize("name", ["peak_memory_gib", "peak_reserved_memory_gib"])
@pytest.mark.parametrize("by_pattern", [False, True])
@pytest.mark.parametrize("one_file", [False, True])
def test_peak_memory_is_the_highest_of_any_rank(tmp_path, name, by_pattern, one_file):
    ranks = [json_lines(1, loss=1, **{name: gib}) for gib in (10, 70, 20)]
    patterns = {"step": r'"step": (\d+)', name: r'_gib": (\d+)'}
    rules = Metrics(format="patterns", patterns=patterns) if by_pattern else Metrics()
    paths = write_logs(tmp_path, *(["".join(ranks)] if one_file else ranks))
    assert collect_logs(paths, rules).summary[name] == 70


def test_patterns_add_to_a_detected_format(collect):
    result = collect(
        json_lines(3, loss=1) + "准确率 0.5\n准确率 0.9\n", Metrics(patterns={"top1": r"准确率 (\S+)"})
    )
    assert (result.format, result.summary["steps"], result.summary["top1"]) == ("trainlane", 3, 0.9)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (Metrics.model_construct(patterns={"x": "("}), "no regular expression"),
        (Metrics.model_construct(patterns={"x": r"\d+"}), "has no group"),
        (Metrics(format="patterns"), "needs at least one pattern"),
        (Metrics(format="caffe"), "no log format"),
    ],
)
def test_bad_rules_are_refused(collect, rules, message):
    with pytest.raises(InputError, match=message):
        collect("text\n", rules)


def test_csv_has_empty_cells_for_what_was_not_printed_and_no_formula(collect, tmp_path):
    collect(json_lines(1, loss=1.5, **{"=cmd()": 2})).curve.write_csv(tmp_path / "steps.csv")
    assert (tmp_path / "steps.csv").read_text() == "step,loss,step_time_s,throughput,'=cmd()\n1,1.5,,,2.0\n"
