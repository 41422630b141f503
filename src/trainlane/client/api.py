"""What `import trainlane` offers. Everything else, apart from `trainlane.components`, is private."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.resolve.sweep import as_text
from trainlane.configs.schema.cluster import Cluster, default_cluster
from trainlane.configs.text import printable
from trainlane.core.records.results import RunResult
from trainlane.pipelines import rendering
from trainlane.pipelines.recipe_index import load_pipeline

Location = str | os.PathLike[str]


def load_cluster(cluster: Location | None = None) -> Cluster:
    """Return a cluster by its file's path or name, as `--cluster` takes it, or else the default one."""
    from trainlane.client.argo.connection import with_namespace

    return with_namespace(require_cluster(cluster))


def load(
    file: Location, *, cluster: Cluster | None = None, overrides: Mapping[str, Any] | None = None
) -> LoadedPipeline:
    """Check a pipeline file or a recipe. `overrides` are as `--set`; give text where the spelling matters."""
    loaded = load_pipeline(file, cluster, {key: as_text(value) for key, value in (overrides or {}).items()})
    for warning in loaded.plan.warnings:
        _to_stderr(f"warning: {warning}")
    return loaded


def render(pipeline: LoadedPipeline, *, job: str | None = None) -> list[dict[str, Any]]:
    """Return the objects that `trainlane render` prints."""
    return rendering.render(pipeline, job=job)


def run(
    pipeline: LoadedPipeline, *, volume: Location = ".trainlane", echo: Callable[[str], None] | None = None
) -> RunResult:
    """Run on this machine. A failed run is a result, not an exception. `echo` gets the jobs' output."""
    from trainlane.pipelines.local import LocalEngine

    return LocalEngine(Path(volume).resolve(), echo or _to_stderr).run(pipeline)


def submit(pipeline: LoadedPipeline) -> str:
    """Start a run on the cluster that the pipeline was loaded with, and return its name."""
    from trainlane.client.runs.argo_runs import ArgoRuns

    if pipeline.bundle.cluster == default_cluster():
        raise InputError("this pipeline has no cluster; load it with cluster=trainlane.load_cluster()")
    return ArgoRuns(pipeline.bundle.cluster).submit(pipeline, lambda _: None).run


def wait(run: str, *, cluster: Cluster) -> RunResult:
    """Block until a run on Argo has ended. Raises WorkError if it ended before it had any result."""
    from trainlane.client.runs.argo_runs import ArgoRuns

    client = ArgoRuns(cluster)
    state = client.wait(run)
    if result := client.result(run):
        return result
    raise WorkError(f"there is no result; {state.failure}")


def read_result(run: str, *, location: Location | None = None, cluster: Cluster | None = None) -> RunResult:
    """Return a finished run's result from `location`, else the cluster's store, else ./.trainlane."""
    from trainlane.analysis import load_results

    where = os.fspath(location) if location else cluster and cluster.store
    return load_results.read_result(run, where or None, cluster.buckets if cluster else None)


def _to_stderr(line: str) -> None:
    print(printable(line), file=sys.stderr)
