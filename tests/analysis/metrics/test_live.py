"""A log that is parsed while it grows."""

import math
import random
import tracemalloc

import pytest

from tests.analysis.metrics.test_formats import CASES
from tests.support.logs import json_lines, write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.live import LiveLog


def in_pieces(log, text, seed=0):
    data, rng, records = text.encode(), random.Random(seed), []
    while data:
        size = rng.randint(1, 120)
        records += log.feed(data[:size])
        data = data[size:]
    return records + log.finish()


@pytest.mark.parametrize(("name", "text", "_"), CASES.values(), ids=CASES)
def test_a_log_cut_anywhere_ends_on_the_format_and_loss_that_collect_finds(tmp_path, name, text, _):
    log = LiveLog()
    in_pieces(log, text)
    losses = [
        step["loss"] for step in collect_logs(write_logs(tmp_path, text)).steps if step["loss"] is not None
    ]
    assert log.format == name
    assert log.latest.loss == (pytest.approx(losses[-1], nan_ok=True) if losses else None)


def test_each_step_is_new_once_however_many_ranks_print_it():
    log = LiveLog()
    text = "".join(2 * line for line in json_lines(5, loss=2.0, total_steps=40).splitlines(keepends=True))
    assert [record.step for record in in_pieces(log, text)] == [1, 2, 3, 4, 5]
    assert (log.latest.step, log.total_steps) == (5, 40)


def test_ten_nonfinite_losses_in_a_row_stop_a_job():
    log, seen = LiveLog(), []
    for line in json_lines(15, loss=lambda step: 1.0 if step in (1, 5) else math.nan).splitlines(True):
        log.feed(line.encode())
        seen.append(log.nonfinite.stops_the_job)
    assert [step for step, stops in enumerate(seen, 1) if stops] == [15]
    assert log.nonfinite.describe() == "the loss is NaN or infinite in the last 10 records, since step 6"


@pytest.mark.parametrize(("loss", "length"), [("'0'", 12), ("'2.5'", 0)])
def test_a_nan_gradient_norm_counts_only_beside_a_loss_of_zero(loss, length):
    log = LiveLog()
    in_pieces(log, f"{{'loss': {loss}, 'grad_norm': 'nan', 'epoch': '0.1'}}\n" * 12)
    assert log.nonfinite.length == length


def test_a_step_and_its_total_alone_are_progress_and_hide_no_other_format():
    log = LiveLog()
    log.feed(b'{"step": 7, "total_steps": 20}\n')
    assert (log.latest.step, log.total_steps) == (7, 20)
    log.feed(b"{'loss': 2.5, 'grad_norm': 1.0, 'learning_rate': 0.1, 'epoch': 0.1}\n")
    assert log.latest.loss == 2.5


def test_patterns_give_the_steps():
    log = LiveLog(patterns={"step": r"it=(\d+)", "loss": r"l=(\S+)"})
    assert [record[:2] for record in in_pieces(log, "it=1\nl=3\nit=2 l=2\n")][-1] == (2, 2)


def test_memory_does_not_grow_with_the_log():
    log, lines = LiveLog(), json_lines(20_000, loss=1.0).encode()
    log.feed(lines[:4000])
    tracemalloc.start()
    for start in range(4000, len(lines), 4000):
        log.feed(lines[start : start + 4000])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert log.latest.step == 20_000
    assert held < 400_000
