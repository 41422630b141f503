"""How long commands take to answer, against importing Hera: python -m bench.start_up"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 15
TRAINLANE = str(Path(sys.executable).with_name("trainlane"))
BASELINE = [sys.executable, "-c", "import hera.workflows"]
# Each with the largest ratio that it should take.
COMMANDS = {"--help": 0.25, "collect --help": 0.25, "validate reference": 0.6, "render reference": 1.6}


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    commands = [BASELINE, *([TRAINLANE, *words.split()] for words in COMMANDS)]
    rounds = [[seconds(command) for command in commands] for _ in range(ROUNDS + 1)][1:]
    baseline, *ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"{'import hera.workflows':30}{baseline:6.3f} s  (medians of {ROUNDS} interleaved runs)")
    for (words, target), taken in zip(COMMANDS.items(), ours, strict=True):
        print(f"{'trainlane ' + words:30}{taken:6.3f} s  ratio {taken / baseline:.2f}  target {target}")


if __name__ == "__main__":
    main()
