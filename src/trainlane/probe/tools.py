"""Calling a vendor's tool for one reading of the devices."""

from __future__ import annotations

import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Mapping, NamedTuple, Sequence

from . import tool_output as output
from .tool_output import Device

TIMEOUT_S = 20
_MAX_OUTPUT_BYTES = 1 << 20
_PATTERN_LIMIT_S = 3
# The alarm ends it if the sampler is gone by then.
_MATCHER = f"""
import json, re, signal, sys
signal.alarm({_PATTERN_LIMIT_S + 1})
pattern, text = json.load(sys.stdin)
json.dump([match.groupdict() for match in re.finditer(pattern, text, re.MULTILINE)], sys.stdout)
"""
_MAX_DEVICES = 128


class Tool(NamedTuple):
    """How to ask one vendor's tool."""

    commands: Sequence[str]
    """The best first; the plain table last, since one unknown field fails a whole query."""
    parsers: Sequence[Callable[[str], list[Device]]]
    folders: Sequence[str] = ()
    """Where it lies when it is not on PATH."""
    identity: str | None = None
    """Gives the names and the driver, where the first command does not."""


_COMMON = "index,name,memory.used,memory.total,driver_version"
_GPU = f"--format=csv --query-gpu={_COMMON},utilization.gpu,temperature.gpu"
_PPU = f"--format=csv --query-ppu={_COMMON},utilization.ppu,temperature.ppu,power.draw"
# Drivers from before the field's renaming know only this name, and later ones still take it.
_NVIDIA = f"{_GPU},power.draw,clocks_throttle_reasons.active,ecc.errors.uncorrected.volatile.total"
_ROCM = "--showuse --showmeminfo vram --showpower --showtemp --showproductname --showdriverversion --json"
_CSV_OR_TABLE = (output.query_csv, output.boxed_table)
_ROCM_FORMS = (output.rocm_json, output.rocm_table)

TOOLS = {
    "nvidia-smi": Tool(
        (f"nvidia-smi {_NVIDIA},remapped_rows.failure", f"nvidia-smi {_NVIDIA}", "nvidia-smi"), _CSV_OR_TABLE
    ),
    "amd-smi": Tool(
        ("amd-smi metric -u -m -p -t -e --json", f"rocm-smi {_ROCM}", "amd-smi monitor -ptumv", "rocm-smi"),
        (output.amd_json, *_ROCM_FORMS, output.amd_monitor_table),
        ("/opt/rocm/bin",),
        "amd-smi static --json",
    ),
    "rocm-smi": Tool((f"rocm-smi {_ROCM}", "rocm-smi"), _ROCM_FORMS, ("/opt/rocm/bin",)),
    "npu-smi": Tool(("npu-smi info",), (output.ascend_table,), ("/usr/local/bin", "/usr/local/sbin")),
    "ppu-smi": Tool(
        (
            f"ppu-smi {_PPU},ecc.errors.uncorrected.volatile.dram,remapped_rows.failure",
            f"ppu-smi {_PPU}",
            "ppu-smi",
        ),
        _CSV_OR_TABLE,
        ("/usr/local/PPU_SDK/ppu-smi/bin",),
    ),
    "xpu-smi": Tool(
        ("xpu-smi -m", "xpu_smi -m", "xpu-smi"), (output.kunlunxin_words, output.boxed_table), (), "xpu-smi"
    ),
    "hy-smi": Tool(
        (
            f"hy-smi {_ROCM}",
            "hy-smi --showuse --showmemuse --showpower --showtemp --json",
            f"rocm-smi {_ROCM}",
            "hy-smi",
            "rocm-smi",
        ),
        _ROCM_FORMS,
        ("/opt/hyhal/bin",),
    ),
    "mx-smi": Tool(("mx-smi",), (output.boxed_table,)),
    "cnmon": Tool(("cnmon",), (output.boxed_table,)),
    "mthreads-gmi": Tool(
        ("mthreads-gmi -q --json", "mthreads-gmi"), (output.mthreads_json, output.mthreads_table)
    ),
    "ixsmi": Tool(
        (f"ixsmi {_GPU},gpu.power.draw", f"ixsmi {_GPU},board.power.draw", "ixsmi"),
        _CSV_OR_TABLE,
        ("/usr/local/corex/bin",),
    ),
}


class Reading(NamedTuple):
    """What a tool showed, or why it showed no device."""

    devices: Sequence[Device] = ()
    driver: str | None = None
    problem: str | None = None
    missing: bool = False
    """The tool is not installed."""


class Monitor:
    """Reads the devices again and again, and keeps to the form of call that has worked."""

    def __init__(self, monitor: str | Mapping[str, str], timeout_s: float = TIMEOUT_S) -> None:
        """`monitor` is a profile's: a name in TOOLS, or a command and a pattern."""
        if isinstance(monitor, str):
            self.name, self._tool = monitor, TOOLS[monitor]
        else:
            command = shlex.join(["bash", "-c", monitor["command"]])
            self.name = "the profile's monitor"
            self._tool = Tool((command,), (partial(self._by_pattern, monitor["pattern"]),))
        self._timeout_s = timeout_s
        self._slow_pattern = ""
        self._commands = self._tool.commands
        self._identity: Reading | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def read(self) -> Reading:
        """Take one reading."""
        failure = Reading(problem=f"{self.name} is not installed, or not on PATH", missing=True)
        for command in () if self._slow_pattern else self._commands:
            try:
                reading = self._call(command)
            except TimeoutError:
                return Reading(problem=f"{self.name} did not answer within {self._timeout_s:g} s")
            if reading.devices:
                self._commands = (command,)
                return self._identified(reading)
            if not reading.missing:
                failure = reading
        if self._slow_pattern:
            return Reading(
                problem=f"monitor.pattern {self._slow_pattern} took over {_PATTERN_LIMIT_S} s; it backtracks"
            )
        return failure

    def close(self) -> None:
        """Kill a call that is under way. It is not waited for, since a faulty driver can outlast SIGKILL."""
        if self._process and self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _by_pattern(self, pattern: str, text: str) -> list[Device]:
        """Match in a process of its own. A pattern that backtracks would stop every thread of this one."""
        command = [sys.executable, "-I", "-S", "-c", _MATCHER]
        given = json.dumps([pattern, text]).encode()
        try:
            found = subprocess.check_output(command, input=given, timeout=_PATTERN_LIMIT_S)
        except subprocess.TimeoutExpired:
            self._slow_pattern = pattern
            return []
        return output.from_groups(json.loads(found))

    def _identified(self, reading: Reading) -> Reading:
        if self._identity is None:
            self._identity = Reading()
            if self._tool.identity and not (reading.driver and reading.devices[0].name):
                with suppress(TimeoutError):
                    self._identity = self._call(self._tool.identity)
        names = {device.index: device.name for device in self._identity.devices}
        devices = [device._replace(name=device.name or names.get(device.index)) for device in reading.devices]
        return Reading(devices, reading.driver or self._identity.driver)

    def _call(self, command: str) -> Reading:
        name, *arguments = shlex.split(command)
        program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *self._tool.folders]))
        if not program:
            return Reading(missing=True)
        try:
            text = self._output([program, *arguments])
        except TimeoutError:
            raise
        except OSError as error:
            return Reading(problem=f"{self.name} cannot be run: {error.strerror}")
        for parse in self._tool.parsers:
            with suppress(Exception):  # a tool may print anything
                devices = parse(text)
                if devices:
                    return Reading(devices[:_MAX_DEVICES], output.driver_version(text))
        last = "".join(filter(str.isprintable, text.strip().rpartition("\n")[2]))
        # A line that is cut could end in half a secret, which no mask would match.
        said = f": {last}" if 0 < len(last) <= 300 else ""
        return Reading(problem=f"{self.name} showed no device{said}")

    def _output(self, command: list[str]) -> str:
        if self._process and self._process.poll() is None:
            raise TimeoutError  # the last call is stuck in the driver, and another would join it
        process = self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        deadline, data = time.monotonic() + self._timeout_s, b""
        try:
            while len(data) < _MAX_OUTPUT_BYTES:
                if not select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
                    raise TimeoutError
                chunk = os.read(process.stdout.fileno(), 1 << 16)
                if not chunk:
                    break
                data += chunk
        finally:
            process.stdout.close()
            self.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        return data.decode(errors="replace")
