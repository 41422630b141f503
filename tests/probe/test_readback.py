"""The step hook never waits for a device. The one here is a stand-in, which works when the test says."""

import sys
from types import SimpleNamespace

import pytest

from trainlane.probe.steps import readback
from trainlane.probe.steps.recorder import Recorder, Unrecordable

DEVICE = SimpleNamespace(type="chip")


class Chip:
    """What the hook may use of `torch.cuda`. It has no way to wait."""

    def __init__(self):
        self.queue, self.clock_ms, self.is_capturing = [], 0, False

    def run(self, count):
        for _ in range(count):
            self.clock_ms += 100
            self.queue.pop(0)()

    def Event(self, enable_timing):
        event = SimpleNamespace(at=None, query=lambda: event.at is not None)
        event.record = lambda stream: stream.append(lambda: setattr(event, "at", self.clock_ms))
        event.elapsed_time = lambda later: later.at - event.at
        return event

    def current_stream(self, device):
        return self.queue

    def is_current_stream_capturing(self):
        return self.is_capturing


class OnDevice:
    device = DEVICE

    def __init__(self, value):
        self.value = value

    def float(self):
        return self

    def reshape(self, shape):
        return self


@pytest.fixture
def chip(monkeypatch):
    chip, slots = Chip(), {}

    class Pinned:
        def __getitem__(self, index):
            def copy(values, non_blocking):
                assert non_blocking
                chip.queue.append(lambda: slots.update({index[0]: [each.value for each in values]}))

            return SimpleNamespace(copy_=copy, tolist=lambda: slots[index[0]])

    torch = SimpleNamespace(chip=chip, float32=None, stack=list, empty=lambda *_, **__: Pinned())
    monkeypatch.setitem(sys.modules, "torch", torch)
    return chip


def test_numbers_arrive_in_order_with_the_devices_own_times(chip):
    reader, arrived = readback.Readback(), []
    for step in range(3):
        reader.request(DEVICE, {"loss": OnDevice(step), "samples": 4}, lambda *each: arrived.append(each))
    assert arrived == []
    chip.run(5)
    reader.poll()
    assert arrived == [({"samples": 4, "loss": 0}, None), ({"samples": 4, "loss": 1}, 0.2)]


def test_a_host_far_ahead_loses_numbers_and_mixes_none_up(chip):
    reader, losses = readback.Readback(), []
    for step in range(300):
        reader.request(DEVICE, {"loss": OnDevice(step)}, lambda values, _: losses.append(values.get("loss")))
    chip.run(len(chip.queue))
    reader.finish()
    assert losses == [*range(256), *[None] * 44]


def test_nothing_is_added_to_a_graph_that_is_being_captured(chip):
    chip.is_capturing = True
    with pytest.raises(Unrecordable, match="captured graph"):
        Recorder(None, None).backward(OnDevice(1), OnDevice(1), 1)
    assert chip.queue == []
