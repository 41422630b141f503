"""Each format in the variants that its framework's versions and forks print."""

import json
import math

import pytest

from tests.support.logs import json_lines, paddle_line, write_logs
from trainlane.analysis import log_file
from trainlane.analysis.metrics import scan
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.curve import STEP_FIELDS, ParsedLog
from trainlane.analysis.metrics.detect import parser_for
from trainlane.configs.schema.job import Metrics
from trainlane.configs.schema.metrics import FRAMEWORK_FORMATS

# Format, log, and each record's step, loss, step time and throughput.
CASES = {
    "own lines behind prefixes, two on one line": (
        "trainlane",
        '[rank0]:{"step": 1, "loss": 2, "step_time_s": 0.5, "tokens_per_s": 80}{"step": 2, "loss": 1}\n'
        '[1,0]<stdout>: {"step": 2, "step_time_s": 0.4}\n{"step": 3, "loss": 0.\n',
        [(1, 2, 0.5, 80), (2, 1, 0.4, None)],
    ),
    "megatron in seconds, with a skipped iteration": (
        "megatron",
        "[default7]: iteration  7/ 99 | elapsed time per iteration (s): 2.50 | lm-loss: 3.0E+00 | "
        "TFLOPs: 90.1 |\n"
        "[default7]: iteration  8/ 99 | elapsed time per iteration (s): 2.00 | loss scale: 512.0 | TFLOPs: 9",
        [(7, 3, 2.5, 90.1), (8, None, 2, None)],
    ),
    "neox": (
        "megatron",
        "w1:  samples/sec: 64.5 | iteration  10/ 900 | elapsed time per iteration (ms): 17659.3 | "
        "approx flops per GPU: 120.0TFLOPS | lm_loss: 9.1E+00 |\n",
        [(10, 9.1, 17.6593, 64.5)],
    ),
    "paddle resumed, logging every 10 steps": (
        "paddlenlp",
        "".join(
            f"- loss: 1.5, global_step: {step}, interval_runtime: 5.0, interval_samples_per_second: 16.0, "
            "interval_steps_per_second: 2.0, epoch: 1.0\n"
            for step in (510, 520)
        ),
        [(510, 1.5, 0.5, 16), (520, 1.5, 0.5, 16)],
    ),
    "paddle example script": (
        "paddlenlp",
        "global step 20, epoch: 0, batch: 19, loss: 7.25, speed: 4.00 step/s, ips: 8192 tokens/s\n",
        [(20, 7.25, 0.25, 8192)],
    ),
    "mmcv": (
        "mmcv",
        "mmdet - INFO - Iter [51/9000]\tlr: 1e-4, eta: 1:00:00, time: 1.5, data_time: 0.1, "
        "det_loss: 3, loss: 9\n"
        "mmdet - INFO - Iter(val) [81]\tmAP: 0.4\n",
        [(51, 9, 1.5, None)],
    ),
    "mmengine with padded counters": (
        "mmengine",
        "INFO - Iter(train) [  50/8000]  lr: 1e-2  eta: 0:10:00  time: 0.2  data_time: 0.1  loss: 0.7\n"
        "INFO - Iter(val) [ 50/500]  eta: 0:00:10  time: 0.05\n",
        [(50, 0.7, 0.2, None)],
    ),
    "mindspore with a tensor for a loss": (
        "mindspore",
        "epoch: 1 step: 5, loss is (Tensor(shape=[], dtype=Float32, value= 2.25), False)\n"
        "Train epoch time: 900.0 ms, per step time: 180.0 ms\n"
        "Eval epoch time: 9.0 ms, per step time: 1.0 ms\n",
        [(None, 2.25, 0.18, None)],
    ),
    "mindformers with a mean after the loss": (
        "mindspore",
        "{ Epoch:[  1/  2], step:[    4/  100], loss:[3.500/3.900], per_step_time: 800ms, loss_scale: 1.0\n"
        "   2.0% |#   | 1.25000 samples/s/p  0:02:00 }\n",
        [(None, 3.5, 0.8, 1.25)],
    ),
    "imagenet on ascend": (
        "torch-imagenet",
        "Epoch: [0][ 1/9]\tTime  0.500 ( 2.000)\tData  0.010 ( 0.300)\tLoss 6.5e+00 (6.9e+00)\n"
        "[npu id: 0 ] batch_size: 4096 Time: 0.480 * FPS@all 8533.3\n"
        "Test: [ 1/9]\tTime  0.100 ( 0.100)\tLoss 1.0e+00 (1.0e+00)\n",
        [(None, 6.5, 0.5, 8533.3)],
    ),
    "mindspore without epochs": (
        "mindspore",
        "step: 1, loss is 0.75\nStep: 2, loss is 0.5\nepoch time: 80.0 ms, per step time: 40.0 ms\n",
        [(1, 0.75, None, None), (2, 0.5, 0.04, None)],
    ),
    "mindspore's TimeMonitor alone": (
        "mindspore",
        "epoch time: 900.0 ms, per step time: 90.0 ms\nTrain epoch time: 800.0 ms, per step time: 80.0 ms\n",
        [(None, None, 0.09, None), (None, None, 0.08, None)],
    ),
    "mindspore's model zoo with a rate": (
        "mindspore",
        "INFO:epoch[2], iter[40], loss:9.5, fps:64.5 imgs/sec, per step time:500.0 ms\n",
        [(None, 9.5, 0.5, 64.5)],
    ),
    "a megatron fork with its own words for TFLOP/s": (
        "megatron",
        "iteration 3/ 9 | elapsed time per iteration (ms): 500.0/510.0 | lm loss: 2.0 | "
        "tokens/s/GPU: 900.0 | compute per GPU (TFLOP/s/GPU): 410.5 (avg 400.0) |\n",
        [(3, 2, 0.5, 410.5)],
    ),
    "torchvision's reference scripts": (
        "torch-imagenet",
        "Epoch: [0]  [ 10/500]  eta: 0:02:00  img/s: 640.0  loss: 6.5 (6.9)  time: 0.25  data: 0.01\n",
        [(None, 6.5, 0.25, 640)],
    ),
    "trainer: one step from two nodes without prefixes": (
        "hf-trainer",
        "{'loss': 1.5, 'grad_norm': 0.731, 'epoch': 0.1}\n" * 2,
        [(None, 1.5, None, None)],
    ),
    "llama-factory logs each step twice": (
        "hf-trainer",
        "[INFO|callbacks:1] >> {'loss': 1.5000, 'epoch': 0.10}\n{'loss': 1.5, 'epoch': 0.1}\n",
        [(None, 1.5, None, None)],
    ),
    "llama-factory's logger alone": (
        "hf-trainer",
        "[INFO|callbacks:1] >> {'loss': 1.5000, 'epoch': 0.10}\n",
        [(None, 1.5, None, None)],
    ),
    "trainer 5 prints text": (
        "hf-trainer",
        "{'loss': '2.5', 'grad_norm': '1.1', 'epoch': '0.5'}\n{'eval_loss': '9', 'epoch': '0.5'}\n"
        "{'train_runtime': '10', 'train_samples_per_second': '6.4', 'train_loss': '3', 'epoch': '1'}\n",
        [(None, 2.5, None, 6.4)],
    ),
    "trainer: equal lines are two steps of one node, or one step of two": (
        "hf-trainer",
        "a: {'loss': 1.0, 'epoch': 0.0}\nb: {'loss': 1.0, 'epoch': 0.0}\n" * 2,
        [(None, 1, None, None)] * 2,
    ),
    "ms-swift": (
        "hf-trainer",
        "{'loss': 1.25, 'token_acc': 0.7, 'epoch': 0.1, 'global_step/max_steps': '5/100'}\n",
        [(5, 1.25, None, None)],
    ),
    "mllog with events of its own": (
        "mllog",
        ' 0: :::MLLOG {"key": "train_loss", "value": 4.5, "metadata": {"samples_count": 64}}\n'
        ' 0: :::MLLOG {"key": "eval_accuracy", "value": 0.9, "metadata": {"samples_count": 64}}\n',
        [(None, 4.5, None, None)],
    ),
    "mllog's summary of the whole run is no step": (
        "mllog",
        ':::MLLOG {"key": "tracked_stats", "value": {"throughput": 90.0}, "metadata": {"step": 8}}\n'
        ':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "success"}}\n'
        ':::MLLOG {"key": "tracked_stats", "value": {"throughput": 50.0}, "metadata": {"step": [2, 8]}}\n',
        [(8, None, None, 90)],
    ),
    "mllog with nothing but that summary": (
        "mllog",
        ':::MLLOG {"key": "tracked_stats", "value": {"throughput": 50.0}, "metadata": {"step": []}}\n',
        [(None, None, None, 50)],
    ),
    "deepspeed before 0.8": (
        "deepspeed",
        "[timer.py:157:stop] 0/50, SamplesPerSec=12.5, MemAllocated=1.0GB, MaxMemAllocated=2.0GB\n",
        [(50, None, None, 12.5)],
    ),
    "nccl-tests with a debug line on a row": (
        "nccl-tests",
        "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
        "  1024  256  float  sum  -1  20.5  0.05  0.09  0  20  0.05  0.10  0\n"
        "  8589934592 2147483648 float sum -1 1.2e+06 7.10 13.30 0 node:1:1 [0] NCCL INFO comm 0x1 rank 0\n",
        [(None, None, None, 0.09), (None, None, None, 13.3)],
    ),
    "torchtitan in colour, with a validation and a stage that has no loss": (
        "torchtitan",
        "\x1b[31mstep:  1  \x1b[32mloss:  8.1  \x1b[33mmemory:  1.50GiB(1.90%)  \x1b[34mwps: 12,500\n"
        "validate step:  1  loss:  9.0  memory:  1.50GiB(1.90%)  tps: 50,000\n"
        "step:  2  loss: -1.00000  grad_norm:  0.5  memory:  1.50GiB(1.90%)  tps: 900  tflops: 1,001.50\n",
        [(1, 8.1, None, 12500), (2, None, None, 900)],
    ),
    "nemo 2 in its second epoch": (
        "nemo",
        "0: Training epoch 1, iteration 0/99 | lr: 1e-05 | global_batch_size: 8 | global_step: 50 | "
        "reduced_train_loss: 2.5 | train_step_timing in s: 0.5 | TFLOPS_per_GPU: 400\n",
        [(50, 2.5, 0.5, 400)],
    ),
    "verl with numpy's numbers, after a first validation": (
        "verl",
        "(TaskRunner pid=7) step:0 - val-core/math/reward/mean@1:np.float64(0.25)\n"
        "(TaskRunner pid=7) step:1 - actor/pg_loss:np.float64(-0.01) - timing_s/step:20.0 - "
        "perf/throughput:350.5\n",
        [(1, -0.01, 20, 350.5)],
    ),
    "hccl_test behind a prefix": (
        "hccl-test",
        "[1,0]<stdout>:data_size(Bytes): |   avg_time(us): | alg_bandwidth(GB/s): | check_result:\n"
        "[1,0]<stdout>:8192              |     800.00    |       0.01024        | success\n",
        [(None, None, None, 0.01024)],
    ),
    "sglang's serving benchmark": (
        "vllm-bench",
        "============ Serving Benchmark Result ============\nRequest throughput (req/s):     0.52  \n",
        [(None, None, None, None)],
    ),
    "lm-eval before 0.4": (
        "lm-eval",
        "|Task|Version|Metric|Value |   |Stderr|\n|----|------:|------|-----:|---|-----:|\n"
        "|piqa|      0|acc   |0.7000|±  |0.0100|\n",
        [(None, None, None, None)],
    ),
    "lightning's bar, over two epochs": (
        "tqdm",
        "".join(
            f"\rEpoch {epoch}: {50 * n}%|##| {n}/2 [00:01<00:01,  4.00it/s, v_num=0, train_loss={epoch}.{n}]"
            "\rValidation DataLoader 0: 50%|#| 1/2 [00:00<00:00, 99.00it/s, loss=7]"
            for epoch in (0, 1)
            for n in (1, 2)
        ),
        [(None, 0.1, 0.25, None), (None, 0.2, 0.25, None), (None, 1.1, 0.25, None), (None, 1.2, 0.25, None)],
    ),
    "only the last redraw of each epoch, in no-break spaces": (
        "tqdm",
        "".join(f"Epoch {n}: 100% 9/9 [00:04<00:00, 2.00it/s, loss={n}]\n" for n in (1, 2)).replace(
            " ", "\xa0"
        ),
        [(None, 1, 0.5, None), (None, 2, 0.5, None)],
    ),
    "a bar with losses that have names": (
        "tqdm",
        "Epoch 0: 50%|#| 1/2 [00:02<00:02, 2.00s/it, val_sum_loss=9.0, aux_loss=0.1, train_sum_loss=3.0]",
        [(1, 3, 2, None)],
    ),
    "lightning's metrics.csv": (
        "lightning-csv",
        "epoch,step,train_loss_epoch,train_loss_step,val_loss\n"
        "0,49,,2.5,\n0,49,,,3.0\n0,49,2.9,,\n1,99,,2.0,\n",
        [(49, 2.5, None, None), (99, 2, None, None)],
    ),
    "maxtext": (
        "maxtext",
        "I0101 completed step: 4, seconds: 0.500, TFLOP/s/device: 90.0, Tokens/s/device: 800.0, loss: 6.25\n",
        [(4, 6.25, 0.5, 800)],
    ),
    "fairseq's simple lines, with a validation": (
        "fairseq",
        "| train_inner | epoch 001:  100 / 900 loss=9.5, nll_loss=9, wps=7000, ups=4, num_updates=100\n"
        "| INFO | valid | epoch 001 | valid on 'valid' subset | loss 8.1 | wps 9000 | num_updates 100\n",
        [(100, 9.5, 0.25, 7000)],
    ),
    "keras 3, with redraws and a later evaluation": (
        "keras",
        "Epoch 1/1\n 1/20 ━━━━━━━━━━━━━━━━━━━━ 9s 500ms/step - accuracy: 0.1 - loss: 2.5\r"
        "20/20 ━━━━━━━━━━━━━━━━━━━━ 1s 40ms/step - accuracy: 0.3 - loss: 1.5 - val_loss: 1.75\n"
        "5/5 ━━━━━━━━━━━━━━━━━━━━ 0s 9ms/step - accuracy: 0.3 - loss: 1.9\n",
        [(None, 2.5, None, None), (None, 1.5, 0.04, None)],
    ),
    "keras 2's bar": (
        "keras",
        "Epoch 1/1\n20/20 [==============================] - 40s 2s/step - loss: 1.5\n",
        [(None, 1.5, 2, None)],
    ),
    "ultralytics with tqdm's bar and with its own": (
        "ultralytics",
        "   1/2   3.1G      1.25      2.5     1.0    31    640:  50%|███▌   | 4/8 [00:02<00:02,  2.00it/s]\n"
        "   2/2   3.1G      1.0      2.0     1.0    17    640: 100% ━━━━━━━━━━━━ 8/8 1.5s/it 12.0s\n",
        [(None, 4.75, 0.5, None), (None, 4, 1.5, None)],
    ),
    "trl's ppo": (
        "hf-trainer",
        "{'objective/scores': 0.5, 'loss/policy_avg': -0.25, 'loss/value_avg': 0.3, 'epoch': 0.1}\n",
        [(None, -0.25, None, None)],
    ),
    "a loss for each evaluation, and one for each step": (
        "generic",
        "step 0: train loss 9.0, val loss 9.5\n"
        "iter 0: loss 8.5, time 900.00ms\niter 5: loss 8.0, time 40.00ms\n",
        [(0, 8.5, 0.9, None), (5, 8, 0.04, None)],
    ),
    "a script's own loss beside a bar that has none": (
        "generic",
        "".join(f"Train: 50%|#| {n}/9 [00:02<00:02, 2.00s/it]\nstep {n} loss {n}.5\n" for n in (1, 2)),
        [(1, 1.5, None, None), (2, 2.5, None, None)],
    ),
    "a bar without a total, without carriage returns": (
        "tqdm",
        "train: 1it [00:02,  2.00s/it, loss=3]train: 2it [00:04,  2.50s/it, loss=2]",
        [(1, 3, 2, None), (2, 2, 2.5, None)],
    ),
}


def rows(result):
    return [tuple(step[name] for name in STEP_FIELDS) for step in result.steps]


def test_the_names_that_a_pipeline_may_use_are_those_of_the_table():
    assert {name for name, _, _ in CASES.values()} == set(FRAMEWORK_FORMATS)


@pytest.mark.parametrize(("name", "text", "expected"), CASES.values(), ids=CASES)
def test_format(tmp_path, name, text, expected):
    result = collect_logs(write_logs(tmp_path, text))
    assert (result.format, rows(result)) == (name, expected)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Loading checkpoint shards: 100%|##| 2/2 [00:02<00:00,  1.00s/it]\n",
        "Generating train split: 100%|##| 50/50 [00:02<00:00, 25.00it/s]\n",
        '{"step": 1, "name": "unpack", "status": 0}\n',
        "config: {'loss': 0.5, 'optimizer': 'adam'}\n",
    ],
)
def test_a_log_without_metrics_says_so(tmp_path, text):
    result = collect_logs(write_logs(tmp_path, text))
    assert (result.format, result.steps, result.summary) == (None, [], {})
    assert "no metrics found" in result.notes[0]


def test_the_framework_wins_over_its_libraries_on_another_node(tmp_path):
    logs = [CASES[case][1] for case in ("deepspeed before 0.8", "neox")]
    assert collect_logs(write_logs(tmp_path, *logs)).format == "megatron"
    assert collect_logs(write_logs(tmp_path, *logs), Metrics(format="deepspeed")).format == "deepspeed"


def test_nodes_fill_in_each_others_steps_and_the_first_wins(tmp_path):
    first = json_lines(2, loss=1.0, peak_memory_gib=3)
    result = collect_logs(write_logs(tmp_path, first, json_lines(3, loss=2.0, peak_memory_gib=5)))
    assert [(step["step"], step["loss"]) for step in result.steps] == [(1, 1), (2, 1), (3, 2)]
    assert result.summary["peak_memory_gib"] == 5


def test_one_record_deep_in_a_large_log_is_found(tmp_path):
    noise = "waiting for the data set\n" * 110_000
    assert rows(collect_logs(write_logs(tmp_path, noise + json_lines(1, loss=2) + noise * 3))) == [
        (1, 2, None, None)
    ]


@pytest.mark.parametrize("processes", [1, 3])
def test_paddle_lines_of_another_layout_are_not_lost(tmp_path, monkeypatch, processes):
    monkeypatch.setattr(log_file, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(scan, "_processes", lambda path: processes)
    lines = [paddle_line(step, step, extra="ppl: 3, " * (step % 50 == 0)) for step in range(1, 301)]
    lines[120] = paddle_line(121, 121, loss="nan")
    lines[200] += "[    INFO] - eval loss: 9.0, ppl: 8103.0\n"
    lines[250] = lines[250].replace("\n", "\x1b[0m\n")
    result = collect_logs(write_logs(tmp_path, "".join(lines)))
    assert [(step["step"], step["throughput"], step["step_time_s"]) for step in result.steps] == [
        (step, step, 0.25) for step in range(1, 301)
    ]
    assert math.isnan(result.steps[120]["loss"])
    assert (result.summary["peak_memory_gib"], result.summary["peak_reserved_memory_gib"]) == (8.5, 9.5)


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"step": n, "loss": 1 / n, "epoch": n // 70, "total_steps": 900, "peak_memory_gib": n % 77},
        lambda n: {"step": n % 250 + 1, "loss": math.nan if n == 300 else 2, "epoch": n // 250},
        lambda n: {"step": n, "loss": 2, "note": "text" if n == 300 else 1},
        lambda n: {"step": n // 2, "loss": n, "rank": n % 2},
        lambda n: {"step": n + (n == 300) / 2, "loss": True if n == 60 else 1},
    ],
)
def test_json_lines_give_the_same_at_once_as_one_by_one(record):
    lines = [json.dumps(record(n)).encode() + b"\n" for n in range(1, 601)]
    read = []
    for size in (1, 125):
        parser = parser_for("trainlane")
        for start in range(0, len(lines), size):
            parser.feed(b"".join(lines[start : start + size]))
        records = parser.finish()
        read.append(
            repr([*ParsedLog(records).rows(), records.facts, records.total_steps, records.unreadable])
        )
    assert read[0] == read[1]
