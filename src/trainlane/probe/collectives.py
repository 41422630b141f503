"""Reading PyTorch's flight recorder inside a rank. It imports nothing that the job has not imported."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from typing import Any

# Each backend has a recorder of its own. All these functions are private, so any may be absent.
_RECORDERS = (
    ("torch._C._distributed_c10d", "_dump_nccl_trace_json"),
    ("torch._C._distributed_c10d", "_dump_fr_trace_json"),
    ("torch_npu._C._distributed_c10d", "_dump_hccl_trace_json"),
)
_RECENT = 24
TIMED = 600


def groups() -> list[dict[str, Any]]:
    """Return for each process group its members, its latest operations, and when each collective began."""
    found: dict[str, dict[str, Any]] = {}
    for module, function in _RECORDERS:
        with suppress(Exception):
            for group in summarize(json.loads(getattr(sys.modules[module], function)())):
                found.setdefault(group["name"], group)
    return list(found.values())


def summarize(dump: dict[str, Any]) -> list[dict[str, Any]]:
    """Reduce one recorder's dump, of about a megabyte, to what the analysis reads."""
    entries = dump.get("entries", [])
    by_group: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for entry in entries:
        backend = entry["profiling_name"].partition(":")[0]
        by_group.setdefault((backend, entry["process_group"][0]), []).append(entry)
    timed_from = entries[-TIMED:][0]["time_created_ns"] if entries else 0
    summaries = []
    for (backend, name), own in by_group.items():
        collectives = [entry for entry in own if not entry.get("is_p2p")]
        stuck = next((at for at, entry in enumerate(collectives) if not _is_done(entry)), None)
        recent = collectives[-_RECENT:] if stuck is None else collectives[max(stuck - 4, 0) :][:_RECENT]
        members = dump.get("pg_config", {}).get(name, {}).get("ranks") or "[]"
        summaries.append(
            {
                "name": f"{backend}:{name}",
                "ranks": json.loads(members) if isinstance(members, str) else members,
                "last": collectives[-1]["collective_seq_id"] if collectives else 0,
                "recent": [_operation(entry) for entry in recent],
                "transfers": [_operation(e) for e in own if e.get("is_p2p") and not _is_done(e)][:_RECENT],
                "timings": [
                    (
                        entry["collective_seq_id"],
                        entry["time_created_ns"],
                        entry.get("time_discovered_completed_ns"),
                    )
                    for entry in collectives
                    if entry["time_created_ns"] >= timed_from and _is_done(entry)
                ],
            }
        )
    return summaries


def _is_done(entry: dict[str, Any]) -> bool:
    return bool(entry.get("retired") or entry.get("state") == "completed")


def _operation(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        "number": entry["collective_seq_id"],
        "name": entry["profiling_name"].partition(":")[2],
        "sizes": entry.get("input_sizes", [])[:4],
        "dtypes": entry.get("input_dtypes", [])[:4],
        "done": _is_done(entry),
    }
