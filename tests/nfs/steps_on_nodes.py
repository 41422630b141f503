"""A run as Argo would walk it: the pods' own entry points, each on the node whose turn it is."""

import threading
import uuid
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from tests.support.documents import cluster_with
from trainlane.configs.errors import WorkError
from trainlane.configs.loading.pipeline_file import load
from trainlane.core.records import bundle_codec
from trainlane.core.records.contracts import Owner
from trainlane.core.records.results import RunResult
from trainlane.pipelines.packing import pack
from trainlane.steps.entrypoint import context, main
from trainlane.steps.train.backends import choose
from trainlane.steps.train.backends.local.backend import LocalBackend

STAGING_STEPS = {"models": "download-model", "datasets": "sync-dataset", "code": "fetch-code"}


class Cluster:
    """Steps run on the first two nodes, and jobs are processes that use the third one's mount."""

    def __init__(self, nodes, folder, monkeypatch):
        self.nodes, self.folder, self._monkeypatch = nodes, folder, monkeypatch
        self.turns = cycle(nodes[:2])
        self._outputs = {}
        monkeypatch.setattr(choose, "choose_backend", lambda *_: LocalBackend())
        monkeypatch.setattr(main, "_workflow", lambda _: {"metadata": {}, "spec": {}})
        monkeypatch.setattr(main, "stop_signal", threading.Event)
        monkeypatch.setattr(main, "OUTPUTS", str(folder))
        monkeypatch.setattr(context.StepContext, "answer", lambda _, outputs: self._outputs.update(outputs))

    def run(self, name, pipeline, resumes=None):
        """Return the summary that the report step gives to Argo."""
        (self.folder / "p.yaml").write_text(pipeline)
        cluster = cluster_with(volume={"claim": "nas", "mount": str(self.nodes[2])})
        loaded = load(self.folder / "p.yaml", cluster, None)
        bundle = pack(loaded, upload=False).model_copy(update={"resumes": resumes})
        self._monkeypatch.setenv(bundle_codec.BUNDLE_VARIABLE, bundle_codec.encode(bundle))
        self._owner, self._run = Owner(uid=uuid.uuid4().hex, workflow=name), resumes or name
        work = self._step("pin-inputs")
        for section, step in STAGING_STEPS.items():
            for staging in work[section]:
                self._step(step, input=staging)
        for point in work["once"] + work["points"]:
            for job in loaded.plan.runnable[0].jobs.values():
                if job.once == (point in work["once"]):
                    for step in ("train", "collect"):  # apart, which asks more of the caches than one pod
                        with suppress(WorkError):
                            self._step(step, point=point, job=job.name)
        with suppress(WorkError):
            self._step("report")
        return RunResult.model_validate(self._outputs["summary"])

    def _step(self, step, **parameters):
        self._outputs = {}
        with self._monkeypatch.context() as patch:
            for name, value in parameters.items():
                patch.setenv(context.variable(name), value)
            main.ENTRIES[step](context.StepContext(Path(next(self.turns)), self._owner, self._run))
        return self._outputs
