"""`make test-gpu`: run the checks on this machine's GPUs, and print lines for the support table."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.gpu.checks import CHECKS
from tests.gpu.machine import CheckError, Machine
from trainlane import TrainlaneError


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"some of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--python", default="python3", help="the Python that has PyTorch")
    parser.add_argument("--on-cpu", action="store_true", help="rehearse with gloo and the nvidia-smi on PATH")
    parser.add_argument("--folder", type=Path, help="for the runs; a new temporary one by default")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]}; choose from {', '.join(CHECKS)}")
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="trainlane-gpu-"))).resolve()
    try:
        machine = Machine(arguments.python, folder, on_cpu=arguments.on_cpu)
    except CheckError as error:
        return str(error)
    lines, failures = [], 0
    for name in arguments.checks or CHECKS:
        part, check = CHECKS[name]
        try:
            lines.append(f"| {part} | {machine.tested_against} | {machine.description}: {check(machine)} |")
        except (CheckError, TrainlaneError) as error:
            lines.append(f"| {part} | FAILED | {machine.description}: {error} |")
            failures += 1
    print("For docs/support.md:", *lines, sep="\n")
    return f"{failures} of {len(lines)} checks failed; the runs are in {folder}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
