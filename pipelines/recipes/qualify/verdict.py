"""Turns all ranks' measurements into the metrics and the page. It needs no PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median, median_high
from typing import Any, Dict, NamedTuple

Rank = Dict[str, Any]
_MOST_NAMED, _MOST_ROWS = 8, 64


class Measure(NamedTuple):
    label: str
    of_node: bool = False
    judged: bool = True
    """False where healthy parts differ widely: by their socket, or by others' load on the storage."""


MEASURES = {
    **{
        f"matmul_{name}_tflops": Measure(f"{name} matmul, TFLOP/s")
        for name in ("fp32", "tf32", "bf16", "fp16", "fp8")
    },
    "memory_gbs": Measure("memory, GB/s"),
    "host_to_device_gbs": Measure("host to device, GB/s", judged=False),
    "tokens_per_s_per_device": Measure("transformer, tokens/s"),
    "allreduce_in_node_gbs": Measure("all-reduce within the node, GB/s", of_node=True),
    "allreduce_node_pair_gbs": Measure("all-reduce with a neighbour, GB/s", of_node=True),
    "allreduce_all_nodes_gbs": Measure("all-reduce of all nodes, GB/s", of_node=True, judged=False),
    "volume_write_gbs": Measure("writing the volume, GB/s", of_node=True, judged=False),
    "volume_read_gbs": Measure("reading the volume, GB/s", of_node=True, judged=False),
}


class Standing(NamedTuple):
    """One measure of one device or node."""

    share: float
    """Of the median, which among two is the better one."""
    value: float
    name: str
    rank: Rank

    @property
    def who(self) -> str:
        return _node(self.rank) if MEASURES[self.name].of_node else _device(self.rank)

    def __str__(self) -> str:
        return f"{MEASURES[self.name].label} is {_figure(self.value)}, {self.share:.0%} of the median"


def verdict(ranks: Sequence[Rank], min_share: float) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the job's metrics, and its page."""
    standings = {name: found for name in MEASURES if (found := _standings(ranks, name))}
    judged = sorted(
        (each for name, found in standings.items() if MEASURES[name].judged for each in found),
        key=lambda each: each.share,
    )
    faults = [*_wrong_results(ranks), *((it.rank, it.who, str(it)) for it in judged if it.share < min_share)]
    metrics = {name: median(each.value for each in found) for name, found in standings.items()}
    peaks = ", ".join(
        f"{name.split('_')[1]}: {float(f'{metrics[name]:.3g}'):g}" for name in metrics if "matmul" in name
    )
    lines = [
        f"Failed checks: {len(faults)}"
        if faults
        else f"All checks passed on {len(ranks)} x {ranks[0]['name']}",
        *(f"{who}: {what}" for _, who, what in faults[:_MOST_NAMED]),
        *_worst(faults, judged),
        *_transports(ranks),
        *(f"Not measured: {name} ({why})" for name, why in ranks[0]["absent"].items()),
        "For the cluster file, under this accelerator:",
        f"measured_tflops: {{{peaks}}}",
    ]
    tables = [_speed_table(standings), _check_table(ranks), _device_table(ranks, standings)]
    return {**metrics, "failed_checks": len(faults)}, {"lines": lines, "tables": tables}


def _standings(ranks: Sequence[Rank], name: str) -> list[Standing]:
    """Return a measure's standings, the worst first. A node's is that of its first device."""
    having = [
        rank for rank in ranks if rank["speeds"].get(name) and not (MEASURES[name].of_node and rank["device"])
    ]
    usual = median_high(rank["speeds"][name] for rank in having) if having else 0
    found = (Standing(rank["speeds"][name] / usual, rank["speeds"][name], name, rank) for rank in having)
    return sorted(found, key=lambda each: each.share)


def _wrong_results(ranks: Sequence[Rank]) -> Iterator[tuple[Rank, str, str]]:
    measured = {name for rank in ranks for name, value in rank["speeds"].items() if value}
    for rank in ranks:
        for check in (check for check in rank["checks"] if check["error"] > check["tolerance"]):
            how = check["raised"] or f"its error is {check['error']:.2g}, and may be {check['tolerance']:g}"
            yield rank, _device(rank), f"{check['name']} in {check['precision']} is wrong: {how}"
        for name, why in rank["absent"].items():
            if name == "fp32" or f"matmul_{name}_tflops" in measured:
                yield rank, _device(rank), f"it cannot multiply in {name}: {why}"
    # These come last, since one bad device spoils the sums of all.
    yield from ((rank, _device(rank), fault) for rank in ranks for fault in rank["faults"])


def _worst(faults: Sequence[tuple[Rank, str, str]], judged: Sequence[Standing]) -> list[str]:
    """Name the worst device and node: one with a fault, or else the one that lags most in any measure."""
    devices = [(rank, what) for rank, who, what in faults if who == _device(rank)]
    devices += [(each.rank, str(each)) for each in judged if not MEASURES[each.name].of_node]
    nodes = [*((rank, what) for rank, _, what in faults), *((each.rank, str(each)) for each in judged)]
    return [
        *(f"Worst device: {_device(rank)}: {what}" for rank, what in devices[:1]),
        *(f"Worst node: {_node(rank)}: {what}" for rank, what in nodes[:1]),
    ]


def _transports(ranks: Sequence[Rank]) -> Iterator[str]:
    used = sorted({name for rank in ranks for name in rank["transports"]})
    if len(ranks) > 1:
        yield f"Transport of the collectives: {', '.join(used) or 'unknown; the library does not tell'}"
    on_tcp = [*dict.fromkeys(_node(rank) for rank in ranks if "TCP" in rank["transports"])]
    if on_tcp and ranks[0]["name"] != "CPU":
        where = ", ".join(on_tcp[:_MOST_NAMED]) + (" and others" if on_tcp[_MOST_NAMED:] else "")
        yield f"No RDMA on {where}: TCP is much slower. `trainlane doctor` shows what the nodes offer"


def _speed_table(standings: dict[str, list[Standing]]) -> dict[str, Any]:
    rows = [
        [
            MEASURES[name].label,
            *map(_figure, (median(each.value for each in found), found[-1].value, found[0].value)),
            found[0].who,
        ]
        for name, found in standings.items()
    ]
    return {"title": "Speed", "header": ["Measure", "Median", "Best", "Worst", "Worst on"], "rows": rows}


def _check_table(ranks: Sequence[Rank]) -> dict[str, Any]:
    worst: dict[str, dict[str, dict[str, Any]]] = {}
    for check in (check for rank in ranks for check in rank["checks"]):
        known = worst.setdefault(check["name"], {})
        if check["error"] >= known.get(check["precision"], check)["error"]:
            known[check["precision"]] = check
    precisions = list(dict.fromkeys(name for known in worst.values() for name in known))
    rows = [
        [name, *(f"{'WRONG ' * (it['error'] > it['tolerance'])}{it['error']:.1e}" for it in known.values())]
        for name, known in worst.items()
    ]
    title = "Largest relative error of any device, against FP32 on the CPU"
    return {"title": title, "header": ["Check", *precisions], "rows": rows}


def _device_table(ranks: Sequence[Rank], standings: dict[str, list[Standing]]) -> dict[str, Any]:
    names = [name for name in standings if not MEASURES[name].of_node]
    lag = {_device(rank): 1.0 for rank in ranks}
    for each in (each for name in names if MEASURES[name].judged for each in standings[name]):
        lag[each.who] = min(lag[each.who], each.share)
    shown = sorted(ranks, key=lambda rank: lag[_device(rank)])[:_MOST_ROWS]
    rows = [[_device(rank), *(_figure(rank["speeds"].get(name)) for name in names)] for rank in shown]
    title = "Devices, slowest first" + (f" ({len(shown)} of {len(ranks)})" if len(shown) < len(ranks) else "")
    return {"title": title, "header": ["Device", *(MEASURES[name].label for name in names)], "rows": rows}


def _node(rank: Rank) -> str:
    return f"node {rank['node']} ({rank['host']})"


def _device(rank: Rank) -> str:
    return f"device {rank['device']} of {_node(rank)}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
