"""Points that take turns, each with its own train step, which here is a thread."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.training import job_request
from trainlane.core.kube import workflow
from trainlane.core.records import contracts
from trainlane.core.records.contracts import Owner
from trainlane.core.records.progress import JobProgress
from trainlane.core.records.results import JobResult
from trainlane.steps.train import turns
from trainlane.steps.train.step import LauncherInterruptedError
from trainlane.steps.train.turns import TurnOrder, Turns, Waiter

OWNER = Owner(uid="u", workflow="w")
ONE_JOB = {"train": []}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(turns, "_POLL_S", 0.002)
    monkeypatch.setattr(turns, "_ASK_ARGO_S", 0)


def sweep(volume, parallel, points, owner=OWNER):
    made = Turns(volume, "demo-1", owner)
    made.set_order(TurnOrder(parallel=parallel, points=points))
    return made


def turn(sweep, point, job="train", ended=tuple, stopping=None, log=len):
    request = job_request()
    request = request.model_copy(update={"point": point, "job": request.job.model_copy(update={"name": job})})
    return sweep.take(request, Waiter(ended, log, stopping or threading.Event()))


def may_start(sweep, point):
    stopping = threading.Event()
    stopping.set()
    try:
        with turn(sweep, point, stopping=stopping):
            return True
    except LauncherInterruptedError:
        return False


@pytest.mark.parametrize("parallel", [1, 3])
def test_as_many_points_run_at_once_as_parallel_says_and_never_more(tmp_path, parallel):
    points = [f"p{number}" for number in range(12)]
    taking, running, counts = sweep(tmp_path, parallel, dict.fromkeys(points, ONE_JOB)), set(), []
    first_ones = threading.Barrier(parallel)

    def step(point):
        with turn(taking, point):
            running.add(point)
            if point in points[:parallel]:
                first_ones.wait(60)
            counts.append(len(running))
            time.sleep(random.Random(point).uniform(0, 0.02))
            running.remove(point)

    with ThreadPoolExecutor(len(points)) as pool:
        list(pool.map(step, reversed(points)))
    assert (len(counts), max(counts)) == (len(points), parallel)


@pytest.mark.parametrize(("error", "frees"), [(RuntimeError(), True), (LauncherInterruptedError(), False)])
def test_a_job_that_outlives_its_train_step_keeps_the_turn(tmp_path, error, frees):
    taking = sweep(tmp_path, 1, {"a": ONE_JOB, "b": ONE_JOB})
    with pytest.raises(type(error)), turn(taking, "a"):
        raise error
    assert may_start(taking, "b") == frees


@pytest.mark.parametrize(("status", "frees"), [(None, False), ("succeeded", False), ("failed", True)])
def test_a_point_keeps_its_turn_until_its_later_jobs_have_run_or_cannot(tmp_path, status, frees):
    jobs = {"train": [], "convert": ["train"], "evaluate": ["convert"]}
    taking = sweep(tmp_path, 1, {"a": jobs, "b": jobs})
    with turn(taking, "a"):
        if status:
            result = JobResult(status=status, accelerator="cpu", nodes=1, devices=1)
            result.save(tmp_path / contracts.job_folder("demo-1", "a", "train") / contracts.RESULT_FILE)
    assert may_start(taking, "b") == frees


def test_a_point_that_waits_says_why_in_a_progress_record(tmp_path):
    said = []
    with turn(sweep(tmp_path, 1, {"a": ONE_JOB, "b": ONE_JOB}), "b", ended=lambda: {"a"}, log=said.append):
        (record,) = filter(None, map(JobProgress.from_line, "\n".join(said).splitlines()))
    assert "sweep.parallel is 1" in record.waiting


def test_a_resumed_run_takes_its_turns_anew(tmp_path):
    points = {"a": ONE_JOB, "b": ONE_JOB}
    assert may_start(sweep(tmp_path, 1, points), "a")
    assert not may_start(sweep(tmp_path, 1, points, Owner(uid="later", workflow="w2")), "b")


def test_a_point_whose_steps_died_is_passed_once_argo_has_done_with_it(tmp_path):
    def node(point, phase, kind="DAG"):
        return {"type": kind, "phase": phase, "inputs": {"parameters": [{"name": "point", "value": point}]}}

    class Kube:
        def get(self, *_):
            nodes = [node("a", "Failed"), node("b", "Running"), node("b", "Failed", "Pod")]
            return {"metadata": {"name": "w"}, "status": {"nodes": dict(enumerate(nodes))}}

    assert workflow.ended_points(Kube(), "team", OWNER) == {"a"}
    with turn(sweep(tmp_path, 1, {"a": ONE_JOB, "b": ONE_JOB}), "b", ended=lambda: {"a"}):
        pass
    assert [path.name for path in tmp_path.rglob("*.ended")] == ["b.train.ended"]


def test_after_retry_the_points_that_failed_take_their_turns_anew(tmp_path):
    points = {"a": ONE_JOB, "b": ONE_JOB}
    assert may_start(sweep(tmp_path, 1, points), "a")
    retried = Turns(tmp_path, "demo-1", OWNER.model_copy(update={"round": "later"}))
    assert not may_start(retried, "b")

    passed = JobResult(status="succeeded", accelerator="cpu", nodes=1, devices=0, params={})
    passed.save(tmp_path / contracts.job_folder("demo-1", "a", "train") / contracts.RESULT_FILE)
    assert may_start(retried, "b")
