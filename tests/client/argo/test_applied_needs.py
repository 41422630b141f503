"""What `prune --cluster` learns from the applied pipelines."""

import pytest

import trainlane as api
from trainlane.client.admin.prune_on_cluster import needed_by_applied_pipelines
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import WorkError

PIPELINE = """
name: nightly
models: {MODEL: run://tuned-1/train/output}
parity: {baseline_run: replaced}
jobs:
  train: {run: x, image: i}
"""


def test_baselines_and_outputs_are_needed_and_an_unreadable_pipeline_stops_prune(argo, tmp_path):
    (tmp_path / "p.yaml").write_text(PIPELINE)
    runs = ArgoRuns()
    runs.apply(api.load(tmp_path / "p.yaml", overrides={"parity.baseline_run": "golden-1"}))

    assert needed_by_applied_pipelines(runs.transport) == {
        "golden-1": "it is the parity baseline of the applied pipeline nightly",
        "tuned-1": "the applied pipeline nightly reads it",
    }
    argo.objects["workflow-templates", "nightly"]["spec"]["templates"] = []
    with pytest.raises(WorkError, match="cannot tell which runs the applied pipeline nightly needs"):
        needed_by_applied_pipelines(runs.transport)
