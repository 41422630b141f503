"""Whole or absent, whatever the network, the source and the disk do."""

import errno
import json
import os
import threading

import pytest

from tests.support.loopback import Reply, cut_after, garble
from tests.support.staging import MIB, SERVERS, noise, read_tree, wait_until
from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.http import retries
from trainlane.core.http.client import HttpClient
from trainlane.core.http.retries import retry
from trainlane.steps.staging.download import workspace

LARGE = noise(9 * MIB)
FILES = {"small.txt": b"small", "other.txt": b"other", "large.bin": noise(2 * MIB)}
every_source = pytest.mark.parametrize("scheme", SERVERS)
with_checksums = pytest.mark.parametrize("scheme", ["hf", "modelscope", "s3", "oss"])


@with_checksums
@pytest.mark.parametrize("bad", ["small.txt", "large.bin"])
@pytest.mark.parametrize("fault", [Reply(500), Reply(200, b"an error page"), cut_after(0), garble])
def test_half_a_model_is_a_failure_and_the_next_try_fetches_only_the_rest(lab, scheme, bad, fault):
    server, seen = lab.serve(scheme, FILES), []
    server.fail(fault, bad)
    with pytest.raises(WorkError, match=f"1 of 3 files did not arrive.*\n  {bad}: "):
        lab.stage(progress=lambda *pair: seen.append(pair))
    assert lab.published() == []
    assert all(done < total for done, total in seen)
    server.faults.clear()
    server.requests.clear()
    assert read_tree(lab.stage(progress=lambda *pair: seen.append(pair)).path) == FILES
    assert server.fetched() == {bad}
    assert seen[-1] == (2 * MIB + 10, 2 * MIB + 10)
    assert not list(lab.volume.glob("*/*/.*"))


@every_source
@pytest.mark.parametrize("ranges", ["206", "200 with the slice", "200 with the whole"])
def test_a_cut_connection_with_each_answer_to_range(lab, scheme, ranges):
    server = lab.serve(scheme, {"large.bin": LARGE})
    server.ranges = ranges
    pin = lab.pin()
    server.fail(cut_after(MIB + 17), "large.bin", times=3)
    staged = lab.stage(pin=pin)
    assert read_tree(staged.path) == {"large.bin": LARGE}
    if ranges != "200 with the whole":
        assert staged.downloaded_bytes == len(LARGE)
        assert server.bytes_sent() <= len(LARGE) + 2


@pytest.mark.parametrize("size", [500_000, 2 * MIB])
def test_a_line_that_is_cut_every_time_still_gets_there(lab, size):
    lab.serve("s3", {"a": noise(size)}).fail(cut_after(size // 25), "a")
    assert read_tree(lab.stage().path) == {"a": noise(size)}


def test_a_server_that_stops_honouring_range_halfway(lab):
    s3 = lab.serve("s3", {"a": LARGE})
    s3.fail(lambda request, reply: setattr(s3, "ranges", "200 with the whole"), "a")
    assert read_tree(lab.stage().path) == {"a": LARGE}


def test_a_slice_from_the_wrong_place_is_never_written_even_with_no_checksum(lab):
    def wrong_slice(request, reply):
        return Reply(206, LARGE[7:107], {**reply.headers, "Content-Range": f"bytes 7-106/{len(LARGE)}"})

    s3 = lab.serve("s3", {"a": LARGE})
    s3.headers["a"] = {"ETag": '"multipart-2"'}
    s3.fail(wrong_slice, "a", times=2)
    assert read_tree(lab.stage().path) == {"a": LARGE}


def test_one_large_file_comes_over_several_connections_at_once(lab):
    s3, go_on = lab.serve("s3", {"a": LARGE}), threading.Event()
    s3.fail(cut_after(10, go_on), "a")
    staging = threading.Thread(target=lab.stage)
    staging.start()
    wait_until(lambda: sum(request.file == "a" for request in s3.requests) == 3)
    go_on.set()
    staging.join()
    assert [read_tree(folder) for folder in lab.published()] == [{"a": LARGE}]


@every_source
@pytest.mark.parametrize("status", [429, 503])
def test_every_other_request_being_throttled_only_slows_it(lab, scheme, status):
    server, seen = lab.serve(scheme, FILES), set()

    def first_time(request, reply):
        key = request.target, request.headers.get("Range")
        return None if key in seen else seen.add(key) or Reply(status)

    server.fail(first_time)
    assert read_tree(lab.stage().path) == FILES


@pytest.mark.parametrize("header", [{"Retry-After": "55"}, {"RateLimit": '"api";r=0;t=55'}])
def test_a_server_s_request_to_wait_is_passed_on(lab, header):
    server = lab.serve("url", {})
    server.fail(Reply(429, headers=header))
    waits, client = [], HttpClient(log=lab.notices.append)

    class Clock(threading.Event):
        def wait(self, timeout):
            waits.append(int(timeout))

    with pytest.raises(WorkError, match="HTTP 429"):
        retry(lambda: client.get(server.url, {}, {}), Clock())
    assert waits == [55] * (retries.ATTEMPTS - 1)
    assert lab.notices == [f"{server.url} limits the rate of requests, and asks to wait 55 s"]


def test_timeouts_end_the_retries_before_the_attempts_do(monkeypatch):
    monkeypatch.setattr(retries, "TIMEOUT_S", 0)
    monkeypatch.setattr(retries, "LONGEST_PAUSE_S", 0.001)

    def time_out():
        raise TransientError("timed out")

    with pytest.raises(WorkError, match="tried 3 times"):
        retry(time_out)


@pytest.mark.parametrize("scheme", ["hf", "modelscope"])
def test_a_signed_link_is_reused_until_it_expires(lab, scheme):
    hub = lab.serve(scheme, {"large.bin": LARGE})

    def expire(request, reply):
        hub.link_generation += 1
        reply.stop_after = 1000

    hub.fail(expire, "large.bin", times=2)
    assert lab.stage().downloaded_bytes == len(LARGE)
    hub.push({"large.bin": LARGE[1:]})
    hub.requests.clear()
    lab.stage()
    assert sum("large.bin" in r.target and not r.file for r in hub.requests) == 1


@pytest.mark.parametrize("scheme", ["s3", "oss", "url"])
@pytest.mark.parametrize("pinned", [True, False])
def test_an_object_that_changes_in_mid_download_is_never_mixed(lab, scheme, pinned):
    server = lab.serve(scheme, {"a": noise(2 * MIB), "b": b"finished"})
    pin = lab.pin() if pinned else None

    def change(request, reply):
        if len(reply.body) > 1 and server.files["a"] == noise(2 * MIB):
            wait_until(lambda: list(lab.volume.glob("*/*/.partial-*/*/tree/b")))
            server.files["a"], reply.stop_after = noise(2 * MIB, seed=1), MIB

    server.fail(change, "a")
    if pinned:
        with pytest.raises(WorkError, match="a: it was changed"):
            lab.stage(pin=pin)
        assert lab.published() == []
    assert read_tree(lab.stage().path) == {"a": noise(2 * MIB, seed=1), "b": b"finished"}
    assert sum(request.sent == 8 for request in server.requests if request.file == "b") == 1


@pytest.mark.parametrize("how", ["stage", "sync"])
@pytest.mark.parametrize("source", ["s3://bucket/data/a", "s3://bucket/data"])
def test_a_second_listing_keeps_nothing_of_the_first(lab, source, how):
    """Neither the old object's checksum, nor the folder in which a single object was found."""
    beside = {"data/beside": b"b"} if source.endswith("/a") else {}
    server, newer = lab.serve("s3", {"data/a": LARGE, **beside}), noise(9 * MIB, seed=1)

    def change(request, reply):
        server.files["data/a"] = newer

    server.fail(change, "data/a", times=1)
    assert read_tree(getattr(lab, how)(source=source).path).keys() == {"a"}
    assert read_tree(getattr(lab, how)(source=source).path) == {"a": newer}


@with_checksums
@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize("how", ["stage", "sync"])
def test_with_the_source_down_only_a_complete_copy_of_a_pinned_revision_passes(lab, scheme, status, how):
    server, run = lab.serve(scheme, {"a": b"a", "b": b"b"}), getattr(lab, how)
    revision = lab.pin().revision
    server.fail(Reply(500), "b")
    with pytest.raises(WorkError):
        run(revision=revision)
    server.faults[:] = [lambda *_: Reply(status)]
    with pytest.raises(WorkError):
        run(revision=revision)

    server.faults.clear()
    complete = run()
    server.fail(Reply(status))
    assert run(revision=revision).path == complete.path
    assert f"complete copy of the pinned revision {revision}" in lab.notices[-1]
    with pytest.raises(WorkError, match=f"set `revision: {revision}`" if how == "stage" else None):
        run()
    with pytest.raises(WorkError):
        run(revision=revision, include="a")
    assert read_tree(complete.path) == {"a": b"a", "b": b"b"}


@pytest.mark.parametrize("call", ["write", "pwrite", "fsync", "close"])
def test_a_full_disk_at_any_call_publishes_nothing_and_the_next_try_goes_on(lab, call):
    lab.serve("s3", FILES)
    real = getattr(os, call)

    def full(descriptor, *arguments):
        ours = any(
            part in os.path.realpath(f"/proc/self/fd/{descriptor}") for part in ("tree/small", "parts/")
        )
        if not ours or call == "close":
            result = real(descriptor, *arguments)
        if ours:
            raise OSError(errno.ENOSPC, "No space left on device")
        return result

    with lab.monkeypatch.context() as patch:
        patch.setattr(workspace, "reports_errors_late", lambda folder: True)
        patch.setattr(os, call, full)
        with pytest.raises(WorkError, match="the disk is full"):
            lab.stage()
    assert lab.published() == []
    assert read_tree(lab.stage().path) == FILES


def test_a_large_file_is_on_the_disk_before_it_is_published(lab):
    lab.serve("s3", {"large.bin": LARGE})
    flushed = {}

    def fsync(descriptor):
        flushed[os.fstat(descriptor).st_ino] = lab.published()

    lab.monkeypatch.setattr(workspace, "reports_errors_late", lambda folder: False)
    lab.monkeypatch.setattr(os, "fsync", fsync)

    staged = lab.stage().path / "large.bin"

    assert flushed[staged.stat().st_ino] == []


def test_free_space_is_checked_before_the_first_byte(lab):
    s3 = lab.serve("s3", FILES)
    lab.monkeypatch.setattr(
        os, "statvfs", lambda path: os.statvfs_result((1, 1, 9 * MIB, MIB, MIB, 0, 0, 0, 0, 255))
    )
    with pytest.raises(WorkError, match=r"needs 2\.0 MiB more, but only 1\.0 MiB"):
        lab.stage()
    assert s3.fetched() == set()


def test_a_source_that_is_down_is_not_asked_for_every_file(lab):
    s3 = lab.serve("s3", {f"{n}": b"x" for n in range(200)})
    s3.archived = set(s3.files)
    with pytest.raises(WorkError, match="200 of 200 files did not arrive"):
        lab.stage()
    assert len(s3.requests) < 150


def index(*shards):
    return json.dumps({"weight_map": {f"layer{n}": shard for n, shard in enumerate(shards)}}).encode()


@pytest.mark.parametrize("how", ["stage", "sync"])
def test_an_index_that_names_a_missing_shard_is_an_error(lab, how):
    files = {
        "m/model.safetensors.index.json": index("1.safetensors", "2.safetensors"),
        "m/1.safetensors": b"1",
    }
    hub, run = lab.serve("hf", files), getattr(lab, how)
    with pytest.raises(WorkError, match=r"the source lacks: m/2\.safetensors"):
        run()
    assert (lab.published(), read_tree(lab.target)) == ([], {})
    hub.push({**files, "m/2.safetensors": b"2", "model.bin.index.json": index("1.bin"), "1.bin": b"b"})
    with pytest.raises(WorkError, match=r"leaves out: m/2\.safetensors"):
        run(exclude="*2.safetensors")
    assert len(read_tree(run(include=["*.json", "*.safetensors"]).path)) == 4
