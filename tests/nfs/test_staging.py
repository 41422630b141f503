"""Staging by several NFS clients."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.loopback import cut_after
from tests.support.staging import MIB, noise, read_tree, wait_until
from trainlane.steps.staging import api
from trainlane.steps.staging.download import lease
from trainlane.steps.staging.targets import inventory

FILES = {"large.bin": noise(4 * MIB), **{f"d{n % 3}/{n}.txt": noise(100, n) for n in range(12)}}
TOTAL = sum(map(len, FILES.values()))


def site(lab, node):
    return replace(lab.site, volume=node, shared=True)


def stage(lab, node, pin=None):
    return api.stage(lab.spec(), "datasets", site(lab, node), pin)


def test_a_client_goes_on_saying_that_a_file_is_absent(nodes):
    """Without this, the other tests would prove nothing."""
    assert not (nodes[0] / "f").exists()
    (nodes[1] / "f").touch()
    assert not (nodes[0] / "f").exists()


def test_two_writers_both_end_right_and_the_bytes_cross_once(lab, nodes):
    s3 = lab.serve("s3", FILES)
    pins = [api.pin(lab.spec(), "datasets", site(lab, node)) for node in nodes[:2]]
    with ThreadPoolExecutor() as pool:
        staged = list(pool.map(lambda node, pin: stage(lab, node, pin), nodes, pins))
    assert [read_tree(each.path) for each in staged] == [FILES, FILES]
    assert s3.bytes_sent() == TOTAL


def test_the_former_owner_of_a_lease_is_shut_out(nodes, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 1e6)
    monkeypatch.setattr(lease, "EXPIRY_S", 0.2)
    former = lease.acquire(nodes[0] / "place", True, lambda *_: None)
    former.beat()
    later = lease.acquire(nodes[1] / "place", True, lambda *_: None)
    with pytest.raises(lease.LeaseLost):
        former.check()
    former.finish()
    later.beat()


def test_a_stalled_writer_is_replaced_and_harms_nothing_when_it_wakes(lab, nodes, monkeypatch):
    s3, go_on = lab.serve("s3", FILES), threading.Event()
    s3.fail(cut_after(3 * MIB, go_on), "large.bin", times=1)
    monkeypatch.setattr(lease, "BEAT_S", 1e6)  # as if its node had frozen
    monkeypatch.setattr(lease, "EXPIRY_S", 2)
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(stage, lab, nodes[0])
        try:
            wait_until(lambda: s3.fetched() == set(FILES))
            later = stage(lab, nodes[1])
        finally:
            go_on.set()
        assert read_tree(stalled.result().path) == read_tree(later.path) == FILES


def test_the_shard_that_ends_last_sees_the_others(lab, nodes):
    lab.serve("s3", FILES)
    pin = api.pin(lab.spec(), "datasets", site(lab, nodes[0]))
    staged = [
        api.stage_shard(lab.spec(), "datasets", site(lab, nodes[number % 2]), pin, (shard, 3))
        for number, shard in enumerate((3, 1, 2))
    ]
    assert staged[:2] == [None, None]
    assert read_tree(staged[2].path) == FILES


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"x" * 100)])
def test_what_another_node_did_to_a_staged_file_is_repaired(lab, nodes, damage):
    lab.serve("s3", FILES)
    first = stage(lab, nodes[0])
    assert stage(lab, nodes[0]).reused
    damage(nodes[1] / first.pin.path / "d1/1.txt")
    assert read_tree(stage(lab, nodes[0]).path) == FILES


def test_prune_keeps_an_input_that_another_node_has_used_since_the_survey(lab, nodes):
    lab.serve("s3", FILES)
    stage(lab, nodes[0])
    (entry,) = inventory.inventory(nodes[1])
    assert stage(lab, nodes[0]).reused
    assert not inventory.remove(nodes[1], entry)
