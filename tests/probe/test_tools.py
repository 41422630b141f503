"""Reading the vendors' tools, through stand-ins that print what the real ones do."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.probed_jobs import nvidia_csv, printing, stand_in
from tests.support.training import survivors, wait_until
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.probe import tool_output
from trainlane.probe.layout import DEVICE_KEYS, MONITORS
from trainlane.probe.tool_output import Device
from trainlane.probe.tools import TOOLS, Monitor

BOX = """
| NVIDIA-SMI 535.1     Driver Version: 535.1     CUDA Version: 12.2 |
| GPU  Name     Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |
|   3  Tesla T4           Off | 00000000:00:04.0 Off |                    {ecc} |
| 30%   41C    P8   {power} /  70W |   12MiB / 15360MiB |      7%      Default |
"""
NPU = """
| npu-smi 24.1.0      Version: 24.1.0 |
| 215   310P3   | {health}     | NA      51     0  / 0 |
| 0     2       | 0000:81:00.0 | 12      1804 / 21527  |
"""
NPU_950 = """
| 3 | Ascend950DT | OK           | 300.5   49   0 / 0         |
|   |             | 0000:61:00.0 | 70      0 / 0  512 / 98304 |
"""
MTHREADS = {
    "Driver Version": "2.7.0",
    "GPU": [
        {
            "Index": "1",
            "Product Name": "MTT S4000",
            "Utilization": {"Gpu": "80%"},
            "FB Memory Usage": {"Used": "100MiB", "Total": "49152MiB"},
            "Temperature": {"GPU Current Temp": "55C"},
            "Power Readings": {"Power Draw ": "250.5W"},
        }
    ],
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(monitor, script, program=None, **options):
        monkeypatch.setenv("PATH", stand_in(tmp_path / "bin", program or monitor, script))
        return Monitor(monitor, **options).read()

    return read


def test_the_published_samples_are_read_as_expected(shared, read):
    cases = json.loads((shared / "smi/expected.json").read_text())
    assert len(cases) > 30
    for case in cases:
        monitor = case["file"].rpartition("-")[0]
        reading = read(monitor, f"cat {shlex.quote(str(shared / 'smi' / case['file']))}")
        found = [{key: getattr(device, key) for key in DEVICE_KEYS} for device in reading.devices]
        assert found == case["devices"], case["file"]
        faults = [device.error or device.throttle for device in reading.devices]
        assert any(faults) == (case["file"] == "npu-smi-4.txt"), case["file"]


@pytest.mark.parametrize(
    ("file", "driver"),
    [
        ("cnmon-1", "5.10.31"),
        ("ixsmi-1", "4.3.0"),
        ("mthreads-gmi-1", "3.3.8-server"),
        ("mx-smi-1", "3.4.4"),
        ("npu-smi-1", "24.1.rc1.b030"),
        ("nvidia-smi-4", "590.48.01"),
        ("nvidia-smi-5", "590.48.01"),
        ("ppu-smi-1", "2.1.0-dbda51"),
        ("xpu-smi-3", "5.19.0.0"),
        ("rocm-smi-1", None),
    ],
)
def test_the_drivers_version(shared, file, driver):
    assert tool_output.driver_version((shared / f"smi/{file}.txt").read_text()) == driver


def test_the_reported_table_of_an_ascend_950(shared, read):
    (case,) = json.loads((shared / "cases-2/smi-expected.json").read_text())
    reading = read("npu-smi", f"cat {shlex.quote(str(shared / 'cases-2' / case['file']))}")
    assert [{key: getattr(each, key) for key in DEVICE_KEYS} for each in reading.devices] == case["devices"]


def test_the_tables_of_names_agree_and_every_chip_has_a_tool():
    assert set(TOOLS) == set(MONITORS)
    assert Device._fields[: len(DEVICE_KEYS)] == DEVICE_KEYS
    assert [name for name, profile in load_profiles().items() if not profile.monitor] == ["cpu"]


@pytest.mark.parametrize(
    ("monitor", "text", "device"),
    [
        ("nvidia-smi", BOX.format(ecc=0, power="9W"), Device(3, "Tesla T4", 7, 12, 15360, 9, 41)),
        ("nvidia-smi", BOX.format(ecc=0, power="N/A"), Device(3, "Tesla T4", 7, 12, 15360, None, 41)),
        ("npu-smi", NPU.format(health="OK"), Device(2, "310P3", 12, 1804, 21527, None, 51)),
        ("npu-smi", NPU_950, Device(3, "Ascend950DT", 70, 512, 98304, 300.5, 49)),
        ("mthreads-gmi", json.dumps(MTHREADS), Device(1, "MTT S4000", 80, 100, 49152, 250.5, 55)),
        (
            "amd-smi",
            'WARNING: no group\n{"gpu_data": [{"gpu": 2, "usage": "N/A", "power": {"socket_power": 7}}]}',
            Device(2, power_w=7),
        ),
        ("hy-smi", '{"card1": {"HCU use (%)": "35.0"}, "system": {}}', Device(1, utilization_percent=35)),
        (
            "ppu-smi",
            "index, utilization.ppu [%], temperature.ppu\n0, 5 %, 62 C",
            Device(0, None, 5, temperature_c=62),
        ),
        ("ixsmi", "index, board.power.draw [W]\n0, 104 W", Device(0, power_w=104)),
    ],
)
def test_other_forms(read, monitor, text, device):
    assert read(monitor, printing(text)).devices == [device]


@pytest.mark.parametrize(
    ("monitor", "text", "throttle", "error"),
    [
        ("nvidia-smi", nvidia_csv({"reasons": 0x5}), None, None),
        ("nvidia-smi", nvidia_csv({"reasons": 0x48}), "hardware slowdown, hardware thermal slowdown", None),
        ("nvidia-smi", nvidia_csv({"ecc": 2}), None, "2 uncorrected memory (ECC) errors"),
        ("nvidia-smi", BOX.format(ecc=1, power="9W"), None, "1 uncorrected memory (ECC) error"),
        ("nvidia-smi", BOX.format(ecc=0, power="ERR!"), None, "the tool shows ERR!"),
        ("npu-smi", NPU.format(health="Critical"), None, "its health is Critical"),
    ],
)
def test_health(read, monitor, text, throttle, error):
    (device,) = read(monitor, printing(text)).devices
    assert (device.throttle, device.error) == (throttle, error)


def test_a_refused_query_falls_back_to_the_table_and_is_not_asked_again(tmp_path, monkeypatch):
    calls = tmp_path / "calls"
    script = f"echo $# >>{calls}; [ $# = 0 ] || {{ echo 'not a valid field'; exit 2; }}\n"
    monkeypatch.setenv(
        "PATH", stand_in(tmp_path, "nvidia-smi", script + printing(BOX.format(ecc=0, power="9W")))
    )
    monitor = Monitor("nvidia-smi")

    assert [monitor.read().driver for _ in range(2)] == ["535.1", "535.1"]
    assert calls.read_text().split() == ["2", "2", "0", "0"]


def test_amds_names_and_driver_come_from_a_second_call(read):
    static = [{"gpu": 0, "asic": {"market_name": "MI300X"}, "driver": {"name": "amdgpu", "version": "6.8.5"}}]
    script = f"[ $1 = static ] && echo '{json.dumps(static)}' || echo '[{{\"gpu\": 0}}]'"
    reading = read("amd-smi", script)
    assert (reading.devices, reading.driver) == ([Device(0, "MI300X")], "6.8.5")


def test_an_image_with_only_rocm_smi(read):
    assert read("amd-smi", printing('{"card0": {"GPU use (%)": "9"}}'), "rocm-smi").devices == [
        Device(0, None, 9)
    ]


def test_a_users_own_tool():
    own = {"command": "printf 'a 10W\\nb n/a\\n' | cat", "pattern": r"^(?P<name>\w) (?P<power_w>\S+)$"}
    assert Monitor(own).read().devices == [Device(0, "a", power_w=10), Device(1, "b")]


def test_a_users_pattern_that_backtracks_is_named_and_not_tried_again(tmp_path):
    pattern = r"(?:\w+\s?)+: (?P<power_w>[\d.]+)"
    monitor = Monitor({"command": f"echo >> {tmp_path}/calls; echo {'a' * 66}", "pattern": pattern})
    assert [pattern in monitor.read().problem for _ in range(2)] == [True, True]
    assert (tmp_path / "calls").read_text() == "\n"


def test_a_tool_that_hangs_is_killed_with_its_children(read, tmp_path):
    reading = read("cnmon", f"sleep 600 & echo $$ $! >{tmp_path}/tool.pid; wait", timeout_s=2)
    assert reading.problem == "cnmon did not answer within 2 s"
    wait_until(lambda: not survivors(tmp_path))


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("echo 'ret is -8020'; exit 187", "npu-smi showed no device: ret is -8020"),
        ("yes | tr -d '\\n'", "npu-smi showed no device"),
        ("printf '\\377\\000\\033'", "npu-smi showed no device: \ufffd"),
    ],
)
def test_a_tool_that_shows_no_device_says_why(read, script, problem):
    assert read("npu-smi", script) == ((), None, problem, False)


@given(st.data())
def test_damaged_output_gives_devices_with_finite_values_or_none(data):
    text = data.draw(st.sampled_from([BOX, NPU, nvidia_csv({}), json.dumps(MTHREADS)]))
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 9))
    text = text[:start] + data.draw(st.text("019|/,.-% \nWe", max_size=5)) + text[start + length :]
    for parse in {parse for tool in TOOLS.values() for parse in tool.parsers}:
        for device in parse(text):
            assert device.index >= 0
            assert all(value is None or 0 <= value < float("inf") for value in device[2:7])
