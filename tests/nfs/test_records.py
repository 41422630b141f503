"""Single files and folders that one NFS client changes while another has them cached."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.support.hook_records import record, steps
from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.core.records.contracts import StageResult
from trainlane.core.storage.store import FolderStore
from trainlane.steps.train.supervisor.job_folder import clear_for_attempt


def test_a_record_is_read_while_another_node_replaces_it(nodes):
    def write():
        for number in range(1, 101):
            StageResult(downloaded_bytes=number).save(nodes[1] / "record.json")

    seen = []
    StageResult().save(nodes[1] / "record.json")
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while not writing.done():
            seen.append(StageResult.require(nodes[0] / "record.json").downloaded_bytes)
    assert seen == sorted(seen)
    assert StageResult.require(nodes[0] / "record.json").downloaded_bytes == 100


def test_a_store_on_the_volume_shows_what_another_node_put_there(nodes):
    reader, writer = FolderStore(nodes[0]), FolderStore(nodes[1])
    assert reader.get("history/p/run.json") is None
    writer.put("history/p/run.json", b"{}")
    assert (reader.children("history"), reader.get("history/p/run.json")) == (["p"], b"{}")


def test_the_step_hooks_records_are_seen_by_a_node_that_looked_before_the_first_step(nodes):
    (nodes[1] / "attempt-1/probe/node-0").mkdir(parents=True)
    time.sleep(0.05)  # NFS 3 takes two changes within a tick of the server's clock for one
    live = LiveHook(nodes[0] / "attempt-1")
    assert live.poll() == live.poll() == 0
    record(nodes[1] / "attempt-1", steps(5))
    assert live.poll() == 5


def test_a_retry_writes_to_the_output_that_its_node_knew_before_it_was_cleared(nodes):
    """The kubelet mounts the folder by its node's cache, before any code of ours runs there."""
    output = nodes[2] / "job/output"
    output.mkdir(parents=True)
    (output / "first").touch()
    clear_for_attempt(SimpleNamespace(folder="job", reuse=None), nodes[0], 2)
    (output / "second").touch()
    found = {path.relative_to(nodes[1] / "job").as_posix() for path in nodes[1].glob("**/output/*")}
    assert found == {"attempt-1/output/first", "output/second"}


def test_an_output_is_cleared_though_a_folder_in_it_may_not_be_moved(nodes):
    (nodes[0] / "job/output").mkdir(parents=True)
    (nodes[0] / "job/output/locked").mkdir(mode=0o555)
    clear_for_attempt(SimpleNamespace(folder="job", reuse=None), nodes[0], 2)
    assert [path.relative_to(nodes[0]).as_posix() for path in nodes[0].glob("**/locked")] == [
        "job/attempt-1/output/rest/locked"
    ]
