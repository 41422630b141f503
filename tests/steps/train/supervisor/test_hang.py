import itertools
import time
from types import SimpleNamespace

import pytest

from tests.steps.train.supervisor.test_watch import SUCCEEDED, Scripted, failed
from tests.support.local_steps import train_locally
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Finding
from trainlane.steps.train.supervisor import hang, live_steps, watch

STUCK = Finding(kind="hang", message="rank 1 is in `load`.", node=1, rank=1)


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Polls once a second: `s` is a step, `.` a warning. Returns the attempt and our lines on hangs."""
    polls = []
    for module in (hang, live_steps, watch):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: len(polls), time=time.time))

    def second(mark):
        polls.append(mark)
        with (tmp_path / "runs/demo-1/main/train/attempt-1/node-0.log").open("a") as log:
            log.write(f'{{"step": {len(polls)}, "loss": 1}}\n' if mark == "s" else "a warning\n")

    def play(timeline, end=SUCCEEDED, explain=lambda stacks: STUCK, **job):
        monkeypatch.setattr(hang, "explain_hang", explain)
        backend = Scripted(tmp_path, *[lambda _, mark=mark: second(mark) for mark in timeline], end)
        backend.poll_s = 0
        [attempt] = backend.train(**job).attempts
        return attempt, [line for line in backend.said if line.startswith("trainlane: ") and "hang" in line]

    return play


def test_steps_that_stop_give_the_finding_while_the_job_runs(play):
    attempt, said = play("sssss" + "." * 30, failed(0, 1))
    assert (attempt.findings, said) == ([STUCK], [f"trainlane: hang: {STUCK.message}"])


def test_slow_steps_get_five_times_their_gap(play):
    assert play("s........." * 4 + "." * 35, failed(0, 1))[0].findings == []


def test_one_step_on_each_of_many_nodes_gives_no_usual_gap(tmp_path):
    steps = live_steps.LiveSteps(Metrics(), AttemptDir(tmp_path))
    for node in range(8):
        steps.feed(node, b'{"step": 1, "loss": 2}\n')
    assert steps.usual_gap_s() is None


def test_a_pause_is_withdrawn_and_the_next_like_it_is_expected(play):
    attempt, said = play(("sssss" + "." * 30) * 3, failed(0, 1))
    assert attempt.findings == []
    assert said[1:] == ["trainlane: steps go on after 31s: a pause, and no hang"]


def test_a_last_save_leaves_no_finding(play):
    assert play("sssss" + "." * 30)[0].findings == []


def test_ranks_that_move_between_two_requests_do_not_hang(play):
    moving = (STUCK.model_copy(update={"message": f"in all_reduce {n}"}) for n in itertools.count())
    assert play("sssss" + "." * 200, failed(0, 1), lambda stacks: next(moving))[1] == []


@pytest.mark.parametrize(
    ("timeline", "limit", "message"),
    [
        ("sssss" + "." * 9, {"progress_timeout_s": 5}, "stall-timeout: no new step for 5s after step 5: "),
        ("sssss" + "." * 40, {"timeout_s": 40}, "timeout: still running after its timeout of 40s: "),
    ],
)
def test_a_time_limit_says_where_the_job_stands(play, timeline, limit, message):
    attempt, said = play(timeline, **limit)
    assert (attempt.failure.message, attempt.failure.node) == (message + STUCK.message, 1)
    assert attempt.findings == [STUCK]
    assert said == [f"trainlane: hang: {STUCK.message}"]


def test_a_job_that_is_only_too_slow_for_its_timeout_does_not_hang(play):
    attempt, _ = play("s" * 45, timeout_s=40)
    assert (attempt.failure.message, attempt.findings) == (
        "timeout: still running after its timeout of 40s",
        [],
    )


TRAIN = """
import json, os, threading, time, torch, torch.distributed as dist

def load_batch(step):
    while step == 8 and dist.get_rank() == 1:
        print("warning: the data server is slow"); threading.Event().wait(0.5)

def exit_once_reported():
    while '"hang"' not in open("../training.json").read():
        time.sleep(0.2)
    os._exit(3)

dist.init_process_group("gloo")
if dist.get_rank() == 0:
    threading.Thread(target=exit_once_reported, daemon=True).start()
for step in range(1, 20):
    load_batch(step)
    dist.all_reduce(torch.ones(4))
    print(json.dumps({"step": step, "loss": 1.0}))
    time.sleep(0.2)
"""


@pytest.mark.real
def test_a_real_rank_that_never_arrives_is_named_although_it_prints(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    training, said = train_locally(tmp_path, f"torchrun {tmp_path}/train.py", nodes=2, timeout_s=400)
    [finding] = training.attempts[0].findings
    assert (finding.kind, finding.node, finding.rank) == ("hang", 1, 1)
    assert "never entered all_reduce 8; it is in `load_batch`, train.py:6" in finding.message
    assert f"trainlane: hang: {finding.message}" in said
