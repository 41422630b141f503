"""Reducing the dump of a flight recorder to what the analysis reads, whichever backend wrote it."""

from __future__ import annotations

import json
from typing import Any, Container

_RECENT = 24
TIMED = 600
_ACTIVATION_DIMENSIONS = 3  # sequence, batch and hidden size


def summarize(dump: dict[str, Any], backend: str = "", batched: Container[str] = ()) -> list[dict[str, Any]]:
    """Reduce one recorder's dump, of about a megabyte, to a summary of each process group.

    HCCL names few entries: those are of `backend`, and in the groups of `batched` they are transfers.
    """
    entries = dump.get("entries", [])
    by_group: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for entry in entries:
        library, name = entry["profiling_name"].partition(":")[0], entry["process_group"][0]
        if not library and name in batched:
            entry["is_p2p"] = True
        by_group.setdefault((library or backend, name), []).append(entry)
    timed_from = entries[-TIMED:][0]["time_created_ns"] if entries else 0
    summaries = []
    for (library, name), recorded in by_group.items():
        own = _without_parts(recorded)
        collectives = [entry for entry in own if not entry.get("is_p2p")]
        transfers = [entry for entry in own if entry.get("is_p2p")]
        stuck = next((at for at, entry in enumerate(collectives) if not _is_done(entry)), None)
        recent = collectives[-_RECENT:] if stuck is None else collectives[max(stuck - 4, 0) :][:_RECENT]
        members = dump.get("pg_config", {}).get(name, {}).get("ranks") or "[]"
        summaries.append(
            {
                "name": f"{library}:{name}",
                "ranks": json.loads(members) if isinstance(members, str) else members,
                "last": collectives[-1]["collective_seq_id"] if collectives else 0,
                "recent": [_operation(entry) for entry in recent],
                "transfers": [_operation(entry) for entry in transfers if not _is_done(entry)][:_RECENT],
                "has_transfers": bool(transfers),
                "timings": _timings(collectives, timed_from),
                "transfer_timings": _timings(transfers, timed_from),
            }
        )
    return summaries


def _without_parts(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one group's entries, with each coalesced batch as its closing entry alone.

    NCCL records the parts without an event, so they never end, and HCCL leaves them out. Neither marks the
    entry that closes transfers as a transfer, and it has the number of the collective before it.
    """
    kept: list[dict[str, Any]] = []
    for entry in entries:
        if entry["profiling_name"].endswith("coalesced"):
            parts = []
            while kept and _numbers(kept[-1]) == _numbers(entry) and not _is_done(kept[-1]):
                parts.append(kept.pop())
            if parts:
                entry["is_p2p"] = parts[0].get("is_p2p")
            elif entry["profiling_name"].endswith(":coalesced"):
                entry["is_p2p"] = _numbers(entry)[1] > (_numbers(kept[-1])[1] if kept else 0)
        kept.append(entry)
    return kept


def _timings(entries: list[dict[str, Any]], since_ns: int) -> list[tuple[Any, ...]]:
    """Return each one's number, start and end. A transfer's number counts the collectives too.

    If the job times its collectives, there follow the nanoseconds on the device, and whether it blocks.
    """
    return [
        (
            sum(_numbers(entry)) if entry.get("is_p2p") else entry["collective_seq_id"],
            entry["time_created_ns"],
            entry.get("time_discovered_completed_ns"),
            *((int(entry["duration_ms"] * 1e6), _blocks(entry)) if entry.get("duration_ms") else ()),
        )
        for entry in entries
        if entry["time_created_ns"] >= since_ns and _is_done(entry)
    ]


def _blocks(entry: dict[str, Any]) -> bool:
    """Return whether it carries activations, which the next layer needs. Buckets are flat, and overlap."""
    return [len(size) for size in entry.get("input_sizes", [])] == [_ACTIVATION_DIMENSIONS]


def _numbers(entry: dict[str, Any]) -> tuple[int, int]:
    return entry["collective_seq_id"], entry.get("p2p_seq_id", 0)


def _is_done(entry: dict[str, Any]) -> bool:
    return bool(entry.get("retired") or entry.get("state") == "completed")


def _operation(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        "number": entry["collective_seq_id"],
        "name": entry["profiling_name"].partition(":")[2] or "collective",
        "sizes": entry.get("input_sizes", [])[:4],
        "dtypes": entry.get("input_dtypes", [])[:4],
        "done": _is_done(entry),
    }
