"""Which transports the collectives used. NCCL falls back to TCP in silence, and says so only in its log."""

from __future__ import annotations

import os
import re
from pathlib import Path

# Such as `via P2P/CUMEM/read`, `via SHM/direct/direct` and `via NET/IB/0/GDRDMA`.
_CONNECTION = re.compile(r"NCCL INFO .* via (P2P|SHM|(?:COLL)?NET/[^/\n]+)(.*/GDRDMA)?")
_NAMES = {"P2P": "P2P (NVLink or PCIe)", "SHM": "shared memory", "NET/Socket": "TCP"}


def turn_on_log(backend: str, path: Path) -> None:
    """Have the library log its connections. Call it before the first process group."""
    if backend == "nccl":
        path.parent.mkdir(exist_ok=True)
        path.write_text("")
        # NCCL expands % in the name, and takes %% for itself.
        os.environ["NCCL_DEBUG_FILE"] = str(path).replace("%", "%%")
        os.environ["NCCL_DEBUG"] = "INFO"
        os.environ["NCCL_DEBUG_SUBSYS"] = "INIT,ENV,NET"


def transports(backend: str, path: Path) -> list[str]:
    """Return this rank's transports; none where the library does not tell."""
    if backend != "nccl":
        return ["TCP"] if backend == "gloo" else []
    found = _CONNECTION.findall(path.read_text(errors="replace"))
    return sorted({_NAMES.get(way, way) + " with GPUDirect RDMA" * bool(direct) for way, direct in found})
