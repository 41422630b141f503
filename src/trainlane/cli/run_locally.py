"""Runs the local engine for `run` and `resume`: signals, the closing table and the exit status."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import click

from trainlane.cli.output import EXIT_INTERRUPTED, log, outliving_the_reader
from trainlane.cli.show_result import show_result
from trainlane.core.records import contracts
from trainlane.core.records.results import RunResult
from trainlane.pipelines.local import LocalEngine


def drive(volume: Path, start: Callable[[LocalEngine], RunResult], as_json: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps working
            signal.signal(number, signal.default_int_handler)
    engine = LocalEngine(volume.resolve(), log)
    try:
        result = start(engine)
    except KeyboardInterrupt:
        # Not waiting for the engine's threads: each job's processes end when this one does.
        os._exit(EXIT_INTERRUPTED)
    with outliving_the_reader(sys.stdout):
        show_result(result, as_json, str(engine.volume / contracts.run_folder(result.run)))
    if engine.stopping.is_set():
        log(f"stopped; `trainlane resume {result.run}` runs the rest")
    click.get_current_context().exit(0 if result.status == "succeeded" else 1)
