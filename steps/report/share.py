"""What the report step updates beyond its own run: the store's board, and the cluster's tracker."""

from collections.abc import Callable
from pathlib import Path

from trainlane.analysis.board.board import make_board
from trainlane.analysis.board.render import render
from trainlane.analysis.board.stored import BOARD_FILE, read_summaries
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.analysis.trackers.mlflow import export_to_mlflow
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.redact import mask, secret_values
from trainlane.core.storage.open import open_store


def refresh_board(cluster: Cluster, volume: Path | None, log: Callable[[str], None]) -> None:
    if not cluster.store:
        return
    try:
        store = open_store(cluster.store, cluster.buckets)
        summaries = read_summaries(store, log, keep=True, copy=open_store(str(volume)) if volume else None)
        store.put(BOARD_FILE, render(make_board(summaries, clock.now()), "html").encode())
    except TrainlaneError as error:
        log(f"the board was not refreshed: {error}")


def export_run(run: StoredRun, cluster: Cluster, log: Callable[[str], None]) -> None:
    """Export the run to the cluster's MLflow, if it has one. Whatever goes wrong there is only logged."""
    if not cluster.mlflow:
        return
    try:
        export_to_mlflow(run, cluster.mlflow.url)
    except Exception as error:  # the client lets some errors of the libraries under it through
        again = f"trainlane export {run.result.run} --mlflow {cluster.mlflow.url}"
        log(mask(f"the run was not exported: {error}. To try again: {again}", secret_values()))
