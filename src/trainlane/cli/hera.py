"""The `hera` command: `hera submit` is `trainlane submit`, and everything else is Hera's own, unchanged."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["submit"]:
        from trainlane.cli.main import main as trainlane

        trainlane(prog_name="hera")
    else:
        from hera.__main__ import main as hera

        hera()  # type: ignore[no-untyped-call]
