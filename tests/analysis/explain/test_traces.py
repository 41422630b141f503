"""Reading profilers' traces: real ones against published figures, and seeded ones against brute force."""

import gzip
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.explain.intervals import Spans, Unclaimed
from trainlane.analysis.explain.speed import speed_of
from trainlane.analysis.explain.trace_summary import summarise_trace

TRACES = Path(__file__).parents[4] / "shared/traces"
real_traces = pytest.mark.skipif(not TRACES.exists(), reason="needs ../shared/traces")
PARTS = ("compute_ms", "communication_ms", "copy_ms", "idle_ms")


def explained(*paths):
    return json.loads(trainlane("explain", *paths, "--json").stdout)


def host(name, start, end, category="cpu_op", tid=1, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid, "args": args} | {
        "ts": start * 1000,
        "dur": (end - start) * 1000,
    }


def launched(name, at, start, end, category="kernel"):
    number = round(at * 100)
    kernel = host(name, start, end, category, tid=7, correlation=number)
    return [host("cudaLaunchKernel", at, at + 0.01, "cuda_runtime", correlation=number), kernel]


def mark(name, at):
    return host(f"trainlane::{name}", at, at, "user_annotation")


def write(name, events):
    Path(name).write_text(json.dumps({"traceEvents": events}))
    return Path(name)


@real_traces
@pytest.mark.parametrize("name", ["h100-qwen", "mi300-qwen", "mi300-compiled"])
def test_the_figures_of_tracelens(name):
    known = json.loads((TRACES / "expected.json").read_text())[f"{name}.json.gz"]["asserted_upstream"]
    (trace,) = explained(TRACES / f"{name}.json.gz")["traces"]
    theirs = ("computation_time", "exposed_comm_time", "exposed_memcpy_time", "idle_time", "total_time")
    expected = [known["timeline_ms"][key] for key in theirs]
    assert [trace[key] for key in (*PARTS, "total_ms")] == pytest.approx(expected, rel=0.001, abs=2e-6)
    assert {each["name"]: (each["ms"] * 1000, each["calls"]) for each in trace["operators"]} == {
        name: (pytest.approx(each["kernel_us"], rel=0.001), each["calls"])
        for name, each in known["operators"].items()
    }


@real_traces
@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("mi300-resnet-ddp", (19.562, 35.088, 0.284, 56.518)),
        ("a100-nccl", (116.047, 39.529, 503.051, 660.551)),
        ("ascend-ddp", (8.87376, 101.9632, 25.74405, 136.581)),
    ],
)
def test_real_training_with_collectives(name, figures):
    (trace,) = explained(TRACES / f"{name}.json.gz")["traces"]
    found = [trace[key] for key in ("compute_ms", "communication_ms", "idle_ms", "total_ms")]
    assert found == pytest.approx(figures, rel=0.002)
    assert sum(trace[key] for key in PARTS) == pytest.approx(trace["total_ms"])
    names = [each["name"] for each in trace["operators"]]
    assert "aten::convolution" in names[:4]
    assert not [
        name for name in names if any(word in name for word in ("cudnn", "miopen", "aclnn", "Conv2D"))
    ]


@real_traces
def test_two_vendors_gap_adds_up():
    pair = (TRACES / "mi300-qwen.json.gz", TRACES / "h100-qwen.json.gz")
    document = explained(*pair)
    first, second = (each["total_ms"] for each in document["traces"])
    assert sum(part["ms"] for part in document["gap"]) == pytest.approx(second - first, abs=1e-4)
    assert [part["name"] for part in document["gap"][:3]] == ["aten::mul", "aten::mm", "aten::copy_"]
    assert (
        "1.8 ms longer a step than mi300-qwen.json.gz: `aten::mul` takes 2.2 ms more"
        in document["sentences"][0]
    )


@pytest.mark.parametrize("seed", range(30))
def test_each_moment_is_claimed_once(seed):
    rng, time, free = random.Random(seed), Unclaimed(10, 90), set(range(10, 90))
    for _ in range(3):
        spans, expected = Spans(), Counter()
        for tag in range(rng.randrange(8)):
            spans.add(start := rng.randrange(100), start + rng.randrange(20), tag)
        for start, end, tag in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
            expected[tag] = len(taken := free & set(range(start, end)))
            free -= taken
        assert +time.claim(spans) == +expected


def test_our_steps_on_a_device_that_lags_behind_its_host():
    events = [
        *(mark("step", 0), mark("forward", 9), mark("backward", 12), mark("step", 13)),
        host("earlier", -5, 4, "kernel", tid=7, correlation=1),
        *(host("aten::linear", 9, 11), host("aten::mm", 9.5, 11), *launched("gemm", 10, 11, 20)),
        *launched("ncclDevKernel_AllReduce", 11.5, 15, 23),
        *(host("aten::copy_", 12, 12.5), *launched("Memcpy", 12.1, 22, 25, "gpu_memcpy")),
        *launched("of_the_next_step", 14, 25, 40),
    ]
    random.Random(0).shuffle(events)
    speed = speed_of(summarise_trace(write("t.json", events)))
    assert speed.step_ms == 21
    assert {part.name: part.ms for part in speed.parts} == {
        "compute": 11,
        "data": 5,
        "communication": 3,
        "host": 2,
    }
    assert [(part.name, part.ms) for part in speed.operators] == [("aten::mm", 9), ("aten::copy_", 2)]


@pytest.mark.parametrize("on_a_device", [False, True])
def test_one_slow_step_names_no_cause_and_three_do(on_a_device):
    def trace(name, *times):
        events, at = [mark("step", 0)], 0
        for step, ms in enumerate(times):
            if on_a_device:  # the host has launched all steps before the first ends
                launch = [host("aten::mm", step, step + 0.5), *launched("k", step + 0.1, at, at + ms)]
                events += [*launch, mark("step", step + 1)]
            else:
                events += [host("aten::mm", at, at + ms), mark("step", at + ms)]
            at += ms
        assert summarise_trace(write(name, events)).each_step_ms == list(times)
        return name

    baseline = trace("a.json", 10, 10, 10)
    assert explained(baseline, trace("b.json", 10, 19, 10))["sentences"] == [
        "The traced steps vary too much to tell b.json from a.json: 39 ms against 30 in 3 steps, ± 25."
    ]
    assert "100% of that is `aten::mm`" in explained(baseline, trace("b.json", 12, 13, 14))["sentences"][0]


def test_a_loader_that_delivers_in_bursts_is_still_named():
    steady = [host("aten::mm", 0, 10), *(mark("step", at) for at in (0, 10, 20, 30))]
    waits = [*steady[:-1], mark("forward", 110), mark("step", 120)]
    (sentence,) = explained(write("a.json", steady), write("b.json", waits))["sentences"]
    assert "vary too much" in sentence and sentence.endswith("Most of the difference is waiting for data.")


def test_other_kernels_for_one_operator_are_compared_as_that_operator_and_steps_with_steps():
    def attention(at, inner, ms):
        outer = host("aten::scaled_dot_product_attention", at, at + 2)
        step = host(f"ProfilerStep#{at}", at, at + ms, "user_annotation")
        return [step, outer, host(inner, at + 0.5, at + 1), *launched("k", at + 0.6, at + 1, at + 1 + ms)]

    flash = write(
        "a.json", [*attention(0, "aten::_flash_attention_forward", 5), *attention(5, "aten::bmm", 5)]
    )
    plain = write("b.json", attention(0, "aten::_efficient_attention_forward", 12))
    document = explained(flash, plain)
    assert document["gap"] == [{"name": "aten::scaled_dot_product_attention", "ms": 7, "share": 1}]
    assert (
        "b.json takes 7.0 ms longer a step than a.json: 100% of that is `aten::scaled"
        in document["sentences"][0]
    )
    assert "about as long" in trainlane("explain", flash, flash).stdout


def test_ascend_kernels_with_no_flow_count_unless_they_came_before_the_first_launch():
    def task(start, kind="AI_CORE"):
        return {
            "ph": "X",
            "name": "k",
            "pid": 9,
            "ts": f"{start}000.0",
            "dur": 2000,
            "args": {"Task Type": kind},
        }

    flow = {"ph": "s", "cat": "async_npu", "id": 6_000_000, "pid": 1, "tid": 1, "ts": "5000.0"}
    events = [
        task(1),
        host("aten::mm", 4, 6),
        host("aclnnMm", 5, 6),
        flow,
        task(6),
        task(8, "Notify Wait"),
        task(10),
    ]
    Path("t.json").write_text(json.dumps(events))
    (trace,) = explained("t.json")["traces"]
    assert [trace[key] for key in PARTS] == [4, 0, 0, 2]
    assert [each["name"] for each in trace["operators"]] == ["aten::mm", "kernels outside of operators"]


WHOLE = json.dumps({"traceEvents": [host("aten::mm", 0, 1)]}).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole trace"),
        (WHOLE[:-9], "not a whole trace"),
        (gzip.compress(WHOLE)[:-20], "not a whole trace"),
        (b"\xff\x00", "not a whole trace"),
        (b'{"a": 1}', "no operator and no kernel"),
        (b"[1]", "event 1 is not one of a profiler's"),
        (WHOLE.replace(b'"ts": 0', b'"ts": "soon"'), "event 1"),
        (WHOLE.replace(b'"ts": 0', b'"ts": 1e30'), "event 1"),
    ],
)
def test_what_is_no_trace_is_bad_input(content, message):
    Path("t.json").write_bytes(content)
    assert message in trainlane("explain", "t.json", status=2).output
