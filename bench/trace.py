"""`trainlane explain` on traces of 1 GB, against only parsing them with the same library."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BYTES = 10**9
PARSE = "import ijson, sys\nfor _ in ijson.items(open(sys.argv[1], 'rb'), 'traceEvents.item'): pass"
EVENT = (
    '{{"ph": "X", "cat": "{}", "name": "{}", "pid": 4711, "tid": {}, '
    '"ts": {}.125, "dur": {}.5, "args": {{{}}}}},\n'
)
OF_AN_OPERATOR = (
    '"External id": {0}, "Record function id": 0, "Sequence number": {0}, "Fwd thread id": 0, "Ev Idx": {0}'
)
OF_A_KERNEL = (
    '"External id": {0}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {0}, '
    '"registers per thread": 32, "shared memory": 0, "grid": [512, 1, 1], "block": [128, 1, 1]'
)


def write_trace(path: Path, on_device: bool) -> int:
    """Return the number of calls. No event has shapes or stacks, so a gigabyte holds as many as it can."""
    with path.open("w") as file:
        size, calls = file.write('{"traceEvents": [\n'), 0
        while size < BYTES:
            at, args, name = 4458676416788 + 40 * calls, OF_AN_OPERATOR.format(calls), f"aten::op{calls % 90}"
            events = [("cpu_op", "aten::linear", 1, at, 30, args), ("cpu_op", name, 1, at + 2, 20, args)]
            if on_device:
                launch = f'"External id": {calls}, "cbid": 211, "correlation": {calls}'
                events.append(("cuda_runtime", "cudaLaunchKernel", 1, at + 5, 4, launch))
                events.append(
                    ("kernel", f"void kernel<{calls % 300}>()", 7, at + 9, 25, OF_A_KERNEL.format(calls))
                )
            size, calls = size + file.write("".join(EVENT.format(*each) for each in events)), calls + 1
        file.write("{}]}")
    return calls


def measure(*arguments: object) -> tuple[float, float, float, bytes]:
    """Return the wall and CPU seconds, the peak MiB and the output of a Python."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def main() -> None:
    print("| Trace | Wall, s | CPU, s | CPU ratio | MiB |")
    for kind in sys.argv[1:] or ("device", "cpu"):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "trace.json")
            calls = write_trace(path, kind == "device")
            _, parsing_s, _, _ = measure("-c", PARSE, path)
            wall_s, cpu_s, mib, output = measure("-m", "trainlane", "explain", path, "--json")
        operators = json.loads(output)["traces"][0]["operators"]
        assert sum(each["calls"] for each in operators if each["name"] != "aten::linear") == calls
        print(
            f"| {kind}, {calls:,} calls | {wall_s:.0f} | {cpu_s:.0f} | {cpu_s / parsing_s:.2f} | {mib:.0f} |"
        )


if __name__ == "__main__":
    main()
