"""Which flight recorders are dumped and when, with stand-ins for the modules of PyTorch and torch_npu."""

import json
import sys
from types import SimpleNamespace

import pytest

from tests.probe.test_collectives import entry
from trainlane.probe import recorders
from trainlane.probe.recorders import Recorders


def dump(name):
    return json.dumps({"entries": [entry(1, name=name, process_group=["group_name_0", ""])]})


def dumped(reader):
    return {group["name"].partition(":")[0] for group in reader.groups()}


@pytest.fixture
def install(monkeypatch):
    def install(module, **members):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(**members))

    return install


@pytest.fixture
def hccl(install, monkeypatch):
    install("torch_npu._C._distributed_c10d", _dump_hccl_trace_json=lambda: dump(""))
    monkeypatch.setenv("TORCH_HCCL_TRACE_BUFFER_SIZE", "2000")
    return Recorders()


@pytest.fixture
def graph():
    return type("Graph", (), {"capture_begin": lambda self, pool=None: pool})


def test_each_backend_has_its_recorder_read_also_after_its_group_is_destroyed(install):
    def by_backend(backend="gloo"):
        return dump(f"{backend}:all_reduce") if backend in ("gloo", "nccl2", "cncl") else "{}"

    groups, reader = {"world": "cpu:gloo,mlu:cncl"}, Recorders()
    install("torch._C._distributed_c10d", _dump_fr_trace_json=by_backend)
    install("torch.distributed.distributed_c10d", _world=SimpleNamespace(pg_backend_config=groups))
    assert dumped(reader) == {"gloo", "nccl2", "cncl"}
    groups.clear()
    assert dumped(reader) == {"gloo", "nccl2", "cncl"}


def test_hccls_is_read_only_where_the_job_has_turned_it_on(hccl, monkeypatch):
    assert dumped(hccl) == {"hccl"}
    monkeypatch.delenv("TORCH_HCCL_TRACE_BUFFER_SIZE")
    assert dumped(hccl) == set()


@pytest.mark.parametrize("prefix", ["", "TORCH_"])
@pytest.mark.parametrize(("name", "value"), [("HCCL_ASYNC_ERROR_HANDLING", "0"), ("HCCL_BLOCKING_WAIT", "1")])
def test_hccls_is_never_read_again_once_work_may_have_bypassed_its_watchdog(
    hccl, monkeypatch, prefix, name, value
):
    monkeypatch.setenv(prefix + name, value)
    assert dumped(hccl) == set()
    monkeypatch.delenv(prefix + name)
    assert dumped(hccl) == set()


def test_hccls_is_not_read_after_a_graph_capture(hccl, install, graph):
    install("torch_npu.npu.graphs", NPUGraph=graph)
    hccl.watch()
    assert dumped(hccl) == {"hccl"}
    graph().capture_begin()
    assert dumped(hccl) == set()


def test_hccls_entries_in_a_group_with_batches_are_transfers(hccl, install):
    operation = type("P2POp", (), {"__init__": lambda *_, **__: None})
    install("torch.distributed.distributed_c10d", P2POp=operation)
    hccl.watch()
    assert not hccl.groups()[0]["has_transfers"]
    operation("isend", "tensor", 1, group=SimpleNamespace(group_name="0"))
    assert hccl.groups()[0]["has_transfers"]


def test_nccls_is_not_read_while_it_could_break_a_graph_capture(install, graph, monkeypatch):
    clock, reader = SimpleNamespace(monotonic=lambda: 100), Recorders()
    monkeypatch.setattr(recorders, "time", clock)
    install("torch._C._distributed_c10d", _dump_nccl_trace_json=lambda: dump("nccl:all_reduce"))
    install("torch.cuda.graphs", CUDAGraph=graph)
    reader.watch()
    assert graph().capture_begin(pool=7) == 7
    assert dumped(reader) == set()
    clock.monotonic = lambda: 110
    assert dumped(reader) == {"nccl"}
