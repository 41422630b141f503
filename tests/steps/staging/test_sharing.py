"""Several runs on one volume, and runs that die. Nothing here relies on a kernel lock."""

import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.loopback import Reply, cut_after
from tests.support.staging import MIB, noise, read_tree, wait_until
from trainlane.configs.errors import WorkError
from trainlane.steps.staging.download import lease

FILES = {"large.bin": noise(4 * MIB), **{f"d{n % 3}/{n}.txt": noise(100, n) for n in range(20)}}
TOTAL = sum(map(len, FILES.values()))
STAGE = """
import sys
from pathlib import Path
from trainlane.configs.schema.inputs import Input
from trainlane.steps.staging import api
from trainlane.steps.staging.download import lease
lease.EXPIRY_S = float(sys.argv[2])
api.stage(Input(source="s3://bucket"), "models", api.StagingContext(Path(sys.argv[1])))
"""


@pytest.fixture
def stalled(lab):
    """Another process that has the small files and three quarters of the large one."""
    s3, go_on = lab.serve("s3", FILES), threading.Event()
    s3.fail(cut_after(3 * MIB, go_on), "large.bin", times=1)
    with subprocess.Popen([sys.executable, "-c", STAGE, lab.volume, "0.2"]) as process:
        try:
            work = "*/*/.partial-*/*"
            three = (3 * MIB).to_bytes(8, "little")
            wait_until(
                lambda: any(p.read_bytes() == three for p in lab.volume.glob(f"{work}/parts/*.ledger"))
            )
            wait_until(lambda: sum(p.stat().st_size for p in lab.volume.glob(f"{work}/tree/*/*")) == 2000)
            yield s3, process, go_on
        finally:
            go_on.set()
            process.kill()


def test_after_kill_9_the_next_try_continues_inside_the_large_file(lab, stalled):
    _, process, _ = stalled
    process.kill()
    lab.monkeypatch.setattr(lease, "EXPIRY_S", 1e9)
    assert lab.published() == []
    staged = lab.stage()
    assert (read_tree(staged.path), staged.downloaded_bytes) == (FILES, MIB)


def test_a_frozen_run_is_replaced_and_cannot_harm_the_result_when_it_wakes(lab, stalled):
    _, process, go_on = stalled
    process.send_signal(signal.SIGSTOP)
    [part] = [path for path in lab.volume.glob("*/*/.partial-*/*/parts/*") if not path.suffix]
    lab.monkeypatch.setattr(lease, "EXPIRY_S", 0.3)
    with part.open("r+b") as still_open:
        staged = lab.stage()
        still_open.write(b"a late write")
    go_on.set()
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0
    assert (read_tree(staged.path), staged.downloaded_bytes) == (FILES, MIB)
    assert not list(lab.volume.glob("*/*/.*"))


@pytest.mark.parametrize("how", ["stage", "sync"])
def test_runs_at_once_all_end_right_and_the_bytes_cross_once(lab, how):
    s3, go_on = lab.serve("s3", FILES), threading.Event()
    s3.fail(cut_after(MIB, go_on), "large.bin")
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(getattr(lab, how)) for _ in range(4)]
        wait_until(lambda: len(lab.notices) == 3)
        go_on.set()
        results = [run.result() for run in runs]
    assert all(read_tree(result.path) == FILES for result in results)
    assert sorted(result.reused for result in results) == [False, True, True, True]
    assert s3.bytes_sent() == TOTAL


def test_a_slow_owner_that_still_beats_keeps_its_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_S", 0.05)
    monkeypatch.setattr(lease, "POLL_S", 0.02)
    owner, polls = lease.acquire(tmp_path / "place", False, print), []

    def waiting(done, total):
        polls.append(done)
        owner.progress = (len(polls), 100)
        owner.beat() if len(polls) < 10 else owner.release()

    successor = lease.acquire(tmp_path / "place", False, waiting)
    successor.finish()
    assert (polls, successor.contested) == (list(range(10)), False)
    with pytest.raises(lease.LeaseLost):
        owner.beat()


def test_of_two_runs_that_take_over_at_once_the_loser_waits(tmp_path, monkeypatch):
    place, rivals = tmp_path / "place", []
    lease.acquire(place, False, pytest.fail).release()

    def overtaken(old, new):
        """Until its first beat, the folder still says that it was released."""
        monkeypatch.undo()
        old.rename(new)
        rivals.append(lease.acquire(place, False, pytest.fail))
        return True

    monkeypatch.setattr(lease, "moved", overtaken)
    claim = lease.acquire(place, False, lambda *_: rivals.pop().release())
    assert (rivals, lease.owner_of(place)) == ([], claim.folder)
    claim.finish()


def test_a_rename_that_worked_but_was_reported_failed_is_believed(lab):
    lab.serve("s3", {"a": b"a"})
    rename = type(lab.folder).rename

    def resent(old, new):
        rename(old, new)
        raise FileNotFoundError(2, "No such file or directory")

    lab.monkeypatch.setattr(type(lab.folder), "rename", resent)
    assert read_tree(lab.stage().path) == {"a": b"a"}


def test_a_file_cut_short_by_a_kill_is_fetched_again(lab):
    s3 = lab.serve("s3", {"a": b"aaaa", "b": b"b"})
    s3.fail(Reply(500), "b")
    with pytest.raises(WorkError):
        lab.stage()
    [work] = lab.volume.glob("*/*/.partial-*/*")
    (work / "tree/a").write_bytes(b"aa")
    (work / "tree/stray").write_bytes(b"x")
    with (work / "journal").open("a") as journal:
        journal.write('{"path": "b", "si')
    s3.faults.clear()
    assert read_tree(lab.stage().path) == s3.files


def test_any_uid_can_read_the_files_and_work_in_the_folders_whatever_the_umask(lab):
    lab.shared = True
    lab.serve("s3", FILES)
    before = os.umask(0o077)
    try:
        staged = lab.stage()
    finally:
        os.umask(before)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in lab.volume.rglob("*")}
    assert modes.pop(staged.path.with_suffix(".json")) == 0o666
    assert all(mode == (0o777 if path.is_dir() else 0o644) for path, mode in modes.items())
