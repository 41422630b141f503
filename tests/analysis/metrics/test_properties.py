"""Whatever a log holds, reading it ends in valid JSON."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.metrics import test_benchmarks
from tests.analysis.metrics.test_formats import CASES
from tests.analysis.metrics.test_trainer import trainer
from tests.support.logs import json_lines, write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.live import LiveLog
from trainlane.configs.schema.job import Metrics
from trainlane.core.atomic import to_json

LOGS = [
    *(text for _, text, _ in CASES.values()),
    *("".join(logs) for logs, _ in test_benchmarks.CASES.values()),
    *(trainer(170, bars=bars, tokens=tokens) for bars in (True, False) for tokens in ("seen", "trl")),
]
DAMAGE = st.sampled_from(
    ["", "0", "-", "nan", "inf", "1e999", "9" * 400, "\r", "\x00", "{", '"', "|", "\udcff"]
)


@settings(max_examples=200)
@given(
    st.sampled_from(LOGS),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 6), DAMAGE), max_size=4),
)
def test_a_damaged_log_still_gives_valid_json(tmp_path_factory, text, edits):
    for at, length, insertion in edits:
        text = text[: at % len(text)] + insertion + text[at % len(text) + length :]
    paths = write_logs(tmp_path_factory.getbasetemp(), text.encode(errors="surrogateescape"))
    result = collect_logs(paths, Metrics(seq_len=8, patterns={"own": r"(\d\S*)"}), devices=2)
    document = json.loads(to_json(result.to_dict()))
    assert document["summary"].get("steps", 0) == len(document["steps"])


NUMBERS = st.floats() | st.integers() | st.none() | st.text(max_size=3)
NAMES = [
    "loss",
    "step_time_s",
    "tokens",
    "samples",
    "seq_len",
    "tokens_per_s",
    "busbw_gbs",
    "devices",
    "steps",
]


@given(st.dictionaries(st.sampled_from(NAMES), NUMBERS))
def test_any_values_in_our_own_format_give_its_three_records(tmp_path_factory, fields):
    paths = write_logs(tmp_path_factory.getbasetemp(), json_lines(3, **fields))
    assert collect_logs(paths, Metrics(format="trainlane", trim=1, skip=0), devices=2).summary["steps"] == 3


@given(st.permutations([0, 1] * 12), st.booleans())
def test_two_ranks_may_interleave_in_any_order(tmp_path_factory, turns, prefixed):
    ranks = [json_lines(13, loss=float).splitlines(keepends=True) for _ in range(2)]
    turns = [*turns, 0, 1]
    text = "".join(f"[rank{rank}]:" * prefixed + ranks[rank].pop(0) for rank in turns)
    result = collect_logs(write_logs(tmp_path_factory.getbasetemp(), text))
    assert [(step["step"], step["loss"]) for step in result.steps] == [(n, n) for n in range(1, 14)]


@given(st.sampled_from(LOGS), st.lists(st.integers(0, 2000), max_size=8))
def test_a_live_log_ends_the_same_wherever_its_bytes_are_cut(text, cuts):
    data, whole, pieces = text.encode(), LiveLog(), LiveLog()
    whole.feed(data)
    for start, end in pairwise([0, *sorted(cut % len(data) for cut in cuts), len(data)]):
        pieces.feed(data[start:end])
    for log in (whole, pieces):
        log.finish()
    assert (pieces.format, pieces.total_steps) == (whole.format, whole.total_steps)
    assert (pieces.latest and pieces.latest[:2]) == (whole.latest and whole.latest[:2])
