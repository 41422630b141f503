"""Parsers of what the vendors' tools print. Each returns no devices for text that is not in its form."""

from __future__ import annotations

import csv
import json
import math
import re
import shlex
from typing import Any, NamedTuple

from .layout import DEVICE_KEYS

_NUMBER = r"\d+(?:\.\d+)?"
_BYTES_PER_MIB = 1 << 20
# Bits of NVIDIA's clocks_throttle_reasons. The power cap, 0x4, is normal under load.
_THROTTLE_REASONS = {
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class Device(NamedTuple):
    """One device in one reading. What the tool does not print is None."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    name: str | None = None
    utilization_percent: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    throttle: str | None = None
    """Why its clocks are held down."""
    error: str | None = None
    """What is wrong with it."""


def number(cell: object) -> float | None:
    """Return the number with which a cell starts, or None for `N/A` and its kin."""
    match = re.match(rf"\s*({_NUMBER})", str(cell))
    if not match or not math.isfinite(float(match[1])):
        return None
    return float(match[1]) if "." in match[1] else int(match[1])


def driver_version(text: str) -> str | None:
    """Return the driver's version from any tool's table, CSV or JSON."""
    rows = _csv_rows(text)
    if rows and number(rows[0].get("driver_version")) is not None:
        return rows[0]["driver_version"]
    match = re.search(
        r'(?:driver[ _]version"?\s*:\s*"?|Driver v|npu-smi \S+\s+Version: '
        r'|"driver":\s*\{[^{}]*"version":\s*")'
        r'(\d[^\s"|]*)',
        text,
        re.IGNORECASE,
    )
    return match[1] if match else None


def query_csv(text: str) -> list[Device]:
    """Parse `--query-gpu=... --format=csv` of NVIDIA, and its copies by PPU and Iluvatar."""
    devices = []
    for row in _csv_rows(text):
        if row.get("index", "").isdecimal():
            reasons = _pick(row, "clocks_throttle_reasons.active", "clocks_event_reasons.active") or ""
            mask = int(reasons, 16) if re.fullmatch(r"0x[0-9a-fA-F]+", reasons) else 0
            uncorrected = "ecc.errors.uncorrected.volatile."
            error = _ecc_error(_pick(row, uncorrected + "total", uncorrected + "dram"))
            if "[GPU is lost]" in row.values() or "[GPU requires reset]" in row.values():
                error = "the driver has lost it, or it needs a reset"
            elif row.get("remapped_rows.failure") == "Yes":
                error = "a row of its memory could not be remapped"
            devices.append(
                Device(
                    int(row["index"]),
                    _name(row.get("name")),
                    number(_pick(row, "utilization.gpu", "utilization.ppu")),
                    number(row.get("memory.used")),
                    number(row.get("memory.total")),
                    number(_pick(row, "power.draw", "gpu.power.draw", "board.power.draw")),
                    number(_pick(row, "temperature.gpu", "temperature.ppu")),
                    ", ".join(reason for bit, reason in _THROTTLE_REASONS.items() if mask & bit) or None,
                    error,
                )
            )
    return devices


def boxed_table(text: str) -> list[Device]:
    """Parse the plain table of NVIDIA, PPU, Kunlunxin, Iluvatar, MetaX and Cambricon: two rows a device."""
    devices = []
    for first, second in _row_pairs(text):
        head = re.fullmatch(r"(\d+)\s+(.+)", first[0])
        if not head or not any(re.match(r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:", cell) for cell in first[1:]):
            continue
        # Cambricon puts a column before the name, and most put one after it.
        name = re.sub(r"^/\s+|\s+(?:On|Off|N/A|v\d\S*)$", "", head[2])
        below = " | ".join(second)
        memory = re.search(r"(\w+?) ?(?:MiB)? */ *(\w+?) ?MiB", below)
        # MetaX numbers its boards first, and their devices in a cell of its own.
        index = number(first[1]) if len(first) == 4 else None
        has_ecc = re.search("Uncorr. ECC|Ecc-Error", text)
        devices.append(
            Device(
                int(head[1] if index is None else index),
                _name(name),
                _search(rf"({_NUMBER}) ?%", f"{first[-1]} {second[-1]}"),
                number(memory[1]) if memory else None,
                number(memory[2]) if memory else None,
                _search(rf"(?<![/\d.])({_NUMBER}) ?W", re.sub(r"/\s+", "/", second[0])),
                _search(rf"({_NUMBER})C\b", below),
                error="the tool shows ERR!"
                if "ERR!" in below + first[-1]
                else _ecc_error(_search(r"(?:^|\s)(\d+)$", first[-1]) if has_ecc else None),
            )
        )
    return devices


def ascend_table(text: str) -> list[Device]:
    """Parse `npu-smi info`. A card of two chips shows its power on the first."""
    devices = []
    for first, second in _row_pairs(text.partition("Process id")[0]):
        if len(first) == len(second) == 4:  # the id and the name have a column each
            first, second = ([" ".join(row[:2]).strip(), *row[2:]] for row in (first, second))
        card = re.fullmatch(r"(\d+)\s+(\S*[A-Za-z]\S*|\d{3})", first[0])
        chip = re.fullmatch(r"(?:\d+(?:\s+(\d+))?)?", second[0])
        if card and chip and re.fullmatch(r"[A-Za-z]+", first[1]):
            power, temperature = [*first[2].split(), "", ""][:2]
            used, total = [("", ""), *re.findall(r"(\d+)\s*/\s*(\d+)", second[2])][-1]
            devices.append(
                Device(
                    int(chip[1] or card[1]),
                    card[2],
                    number(second[2]),
                    number(used),
                    number(total),
                    number(power),
                    number(temperature),
                    error=None if first[1] == "OK" else f"its health is {first[1]}",
                )
            )
    return devices


def amd_json(text: str) -> list[Device]:
    """Parse `amd-smi metric --json` or `static --json`: a list in ROCm 6, under `gpu_data` in ROCm 7."""
    document = _json(text)
    entries = document.get("gpu_data") if isinstance(document, dict) else document
    return [
        Device(
            entry["gpu"],
            _name(_leaf(entry, "asic", "market_name")),
            number(_leaf(entry, "usage", "gfx_activity")),
            number(_leaf(entry, "mem_usage", "used_vram")),
            number(_leaf(entry, "mem_usage", "total_vram")),
            _first_number(_leaf(entry, "power", key) for key in ("socket_power", "average_socket_power")),
            _first_number(_leaf(entry, "temperature", key) for key in ("hotspot", "edge")),
            "throttle status THROTTLED" if _leaf(entry, "power", "throttle_status") == "THROTTLED" else None,
            _ecc_error(_leaf(entry, "ecc", "total_uncorrectable_count")),
        )
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict) and isinstance(entry.get("gpu"), int)
    ]


def rocm_json(text: str) -> list[Device]:
    """Parse `rocm-smi --json`, and Hygon's copy of it."""
    document = _json(text)
    devices = []
    for card, given in document.items() if isinstance(document, dict) else ():
        if re.fullmatch(r"card\d+", card) and isinstance(given, dict):
            row = {key.lower(): value for key, value in given.items()}
            powers = (f"{kind} graphics package power (w)" for kind in ("average", "current socket"))
            devices.append(
                Device(
                    int(card[4:]),
                    _name(_pick(row, "card series", "device name")),
                    number(_pick(row, "gpu use (%)", "dcu use (%)", "hcu use (%)")),
                    _mib(row, "vram total used memory"),
                    _mib(row, "vram total memory"),
                    _first_number(map(row.get, powers)),
                    _first_number(row.get(f"temperature (sensor {at}) (c)") for at in ("junction", "edge")),
                )
            )
    return devices


def rocm_table(text: str) -> list[Device]:
    """Parse the plain table of `rocm-smi` and `hy-smi`, which gives memory only as a percentage."""
    header = re.search(r"^(?:Device|GPU|DCU|HCU) .*?(VRAM%.*)$", text, re.MULTILINE)
    if not header:
        return []
    # Cells on the left may hold spaces, so count from the right.
    columns = header[1].split()
    busy = next((at - len(columns) for at, name in enumerate(columns) if re.fullmatch("..U%", name)), None)
    return [
        Device(
            int(line.split()[0]),
            utilization_percent=number(line.split()[busy]) if busy else None,
            # The cap is the other cell in watts, and comes after the fan or the performance level.
            power_w=_search(rf"(?:[Cc]|N/A)\s+({_NUMBER})W", line),
            temperature_c=_search(rf"\s({_NUMBER})\W{{0,2}}[Cc]\s", line),
        )
        for line in text[header.end() :].splitlines()
        if re.match(r"\d+\s", line) and len(line.split()) > len(columns)
    ]


def amd_monitor_table(text: str) -> list[Device]:
    """Parse `amd-smi monitor`, whose cells are two or more spaces apart."""
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.partition("PROCESS INFO")[0].splitlines()]
    header = next((row for row in rows if row[0] == "GPU" and "POWER" in row), [])
    columns = ("GFX_UTIL", "VRAM_USED", "VRAM_TOTAL", "POWER", "GPU_TEMP")
    return [
        Device(int(row[0]), None, *(number(dict(zip(header, row)).get(name)) for name in columns))  # type: ignore[arg-type]
        for row in rows
        if row[0].isdecimal() and len(row) == len(header)
    ]


def kunlunxin_words(text: str) -> list[Device]:
    """Parse `xpu-smi -m`: a line of positional words for each device."""
    devices = []
    for line in text.splitlines():
        if re.match(r"[0-9A-Fa-f]{4,8}:\S+ \d+ \d+ ", line):
            words = shlex.split(line)
            if len(words) > 21:
                values = (number(words[at]) for at in (19, 17, 18, 8, 4))
                devices.append(Device(int(words[2]), words[21], *values))  # type: ignore[arg-type]
    return devices


def mthreads_json(text: str) -> list[Device]:
    """Parse `mthreads-gmi -q --json`, whose values are strings with units."""
    entries = _leaf(_json(text), "GPU")
    return [
        Device(
            int(entry["Index"]),
            _name(entry.get("Product Name")),
            number(_leaf(entry, "Utilization", "Gpu")),
            number(_leaf(entry, "FB Memory Usage", "Used")),
            number(_leaf(entry, "FB Memory Usage", "Total")),
            _first_number(_leaf(entry, "Power Readings", key) for key in ("Power Draw ", "Power Draw")),
            number(_leaf(entry, "Temperature", "GPU Current Temp")),
        )
        for entry in (entries if isinstance(entries, list) else [])
        if str(_leaf(entry, "Index")).isdecimal()
    ]


def mthreads_table(text: str) -> list[Device]:
    """Parse the plain table of `mthreads-gmi`, which has no power."""
    rows = re.findall(r"^(\d+) +([^|\n]+)\|[^|\n]*\|(\S+) +(\w+)\((\w+)\).*\n.*\|(\S+)", text, re.MULTILINE)
    return [
        Device(int(index), _name(name), number(busy), number(used), number(total), None, number(temperature))
        for index, name, busy, used, total, temperature in rows
    ]


def from_groups(matches: list[dict[str, str | None]]) -> list[Device]:
    """Read the matches of a user's own pattern: each is a device, and its groups are among DEVICE_KEYS."""
    devices = []
    for position, groups in enumerate(matches):
        index = number(groups.get("index"))
        values = (number(groups.get(key)) for key in DEVICE_KEYS[2:])
        devices.append(Device(position if index is None else int(index), _name(groups.get("name")), *values))  # type: ignore[arg-type]
    return devices


def _csv_rows(text: str) -> list[dict[str, str]]:
    lines = [line for line in text.replace("\0", "").splitlines() if "," in line]
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, quoting=csv.QUOTE_NONE)]
    start = next((at for at, row in enumerate(rows) if "index" in row), None)
    if start is None:
        return []
    header = [cell.partition(" [")[0] for cell in rows[start]]
    return [dict(zip(header, row)) for row in rows[start + 1 :] if len(row) == len(header)]


def _row_pairs(text: str) -> list[tuple[list[str], list[str]]]:
    """Return the cells of every two neighbouring rows that have at least three."""
    rows = [[cell.strip() for cell in line.strip().split("|")[1:-1]] for line in text.splitlines()]
    return [(first, second) for first, second in zip(rows, rows[1:]) if min(len(first), len(second)) >= 3]


def _json(text: str) -> Any:
    """Return the JSON document in `text`, which warnings may precede or follow."""
    start = re.search(r"^\s*(?:\{|\[\s*\{)", text, re.MULTILINE)
    try:
        return json.JSONDecoder().raw_decode(text[start.start() :].lstrip())[0] if start else None
    except (ValueError, RecursionError):
        return None


def _leaf(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node.get("value") if isinstance(node, dict) else node


def _pick(row: dict[str, Any], *keys: str) -> Any:
    return next((row[key] for key in keys if key in row), None)


def _first_number(cells: Any) -> float | None:
    return next((value for value in map(number, cells) if value is not None), None)


def _search(pattern: str, text: str) -> float | None:
    match = re.search(pattern, text)
    return number(match[1]) if match else None


def _name(cell: object) -> str | None:
    name = cell.strip()[:100] if isinstance(cell, str) else ""
    return None if name in ("", "N/A") or name.startswith("[") else name


def _mib(row: dict[str, Any], key: str) -> float | None:
    size = number(row.get(f"{key} (b)"))
    return number(row.get(f"{key} (mib)")) if size is None else round(size / _BYTES_PER_MIB, 1)


def _ecc_error(cell: object) -> str | None:
    count = number(cell)
    return f"{count} uncorrected memory (ECC) error{'' if count == 1 else 's'}" if count else None
