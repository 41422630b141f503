"""The Argo templates of a pipeline's steps, which take the id of a request file on the volume.

Argo stores each call's parameters in the Workflow, so short ids let a sweep be large.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hera.workflows import Artifact, Container, NoneArchiveStrategy, Parameter

from trainlane.components import container
from trainlane.components.container import output
from trainlane.components.monitoring import of_a_job
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.records import bundle_codec, contracts
from trainlane.steps.entrypoint import context
from trainlane.steps.entrypoint.monitoring import CAUSE_OUTPUT
from trainlane.steps.pin_inputs.shared_pins import REVISIONS_OUTPUT


@dataclass(frozen=True)
class PlannedSteps:
    bundle: Bundle

    def prepare(self) -> Container:
        return self._step("prepare", self.bundle, secrets=self._checked_secrets(), mounts_volume=False)

    def pin_inputs(self, *, prepares: bool) -> Container:
        """With `prepares`, it first makes the checks of `prepare`."""
        cluster = self.bundle.cluster
        lists = [output(name, default="[]") for name in (*SECTIONS, "once", "points")]
        lists.append(output("one-point", default="false"))
        if self.bundle.sharding:
            lists.append(output(REVISIONS_OUTPUT, "For the sweep's other clusters.", of_workflow=True))
        return self._step(
            "pin-inputs",
            self.bundle,
            outputs=[*lists, output("run", "The run's name, and so its folder's.", of_workflow=True)],
            secrets=[*container.staging_secrets(cluster), *(self._checked_secrets() if prepares else [])],
            labels={contracts.SETTINGS_LABEL: contracts.settings_digest(cluster)},
            also=["prepare"] if prepares else [],
        )

    def staging(self, step: str) -> Container:
        return self._step(
            step,
            inputs=[Parameter(name="input")],
            outputs=[output("path"), output("revision")],
            secrets=container.staging_secrets(self.bundle.cluster),
            resources=container.STAGING,
        )

    def train(self, name: str = "train", *, reports: bool = False) -> Container:
        """It also collects its job. With `reports`, it then reports a run that has one point."""
        template = self._step(
            "train",
            inputs=[Parameter(name="point"), Parameter(name="job")],
            outputs=self._report_outputs() if reports else [],
            secrets=[
                *container.training_secrets(self.bundle.cluster),
                *(self._report_secrets(contracts.COLLECTING_PREFIX) if reports else []),
            ],
            also=["collect", "report"] if reports else ["collect"],
        )
        template.name = name
        return of_a_job(template)

    def report(self) -> Container:
        secrets = [*container.collecting_secrets(self.bundle.cluster), *self._report_secrets(None)]
        return self._step("report", outputs=self._report_outputs(), secrets=secrets)

    def clean_up(self, pipeline: Pipeline) -> Container:
        cluster, needed = self.bundle.cluster, pipeline.model_dump(include={"name", "notify", "schedule"})
        if not bundle_codec.has_explain_field(self.bundle):
            needed["params"] = {bundle_codec.EXPLAIN_FIELD: ""}
        return self._step(
            "clean-up",
            Bundle(pipeline=needed, profiles={}, cluster=cluster, explain_steps=self.bundle.explain_steps),
            outputs=[output("unreported", default="false")],
            secrets=[
                (cluster.secrets.pai, None),
                (cluster.secrets.storage if cluster.store else None, contracts.COLLECTING_PREFIX),
                *self._channels(),
            ],
            mounts_volume=False,
        )

    def _step(
        self, step: str, carrying: Bundle | None = None, also: Sequence[str] = (), **settings: Any
    ) -> Container:
        """`also` names the other steps that its pod runs."""
        values = {"resumes": self.bundle.resumes} if self.bundle.resumes else {}
        values |= {"also": " ".join(also)} if also else {}
        values |= {"bundle": bundle_codec.encode(carrying)} if carrying else {}
        return container.step_container(step, self.bundle.cluster, values=values, **settings)

    def _checked_secrets(self) -> list[tuple[str | None, str]]:
        named = self.bundle.cluster.secrets
        own = [(getattr(named, use), f"TRAINLANE_CHECK_{use.upper()}_") for use in ("storage", "hub", "pai")]
        return [*own, (named.jobs, contracts.JOB_SECRET_PREFIX), *self._channels()]

    def _report_outputs(self) -> list[Parameter | Artifact]:
        outputs: list[Parameter | Artifact] = [
            output(name, of_workflow=True) for name in (*contracts.HEADLINE_METRICS, CAUSE_OUTPUT, "summary")
        ]
        if self.bundle.cluster.argo.artifacts:
            page = f"{context.OUTPUTS}/{contracts.REPORT_FILE}"
            outputs.append(Artifact(name="report", path=page, optional=True, archive=NoneArchiveStrategy()))
        return outputs

    def _report_secrets(self, prefix: str | None) -> list[tuple[str | None, str | None]]:
        tracker = self.bundle.cluster.mlflow
        return [*self._channels(), (tracker.secret if tracker else None, prefix)]

    def _channels(self) -> list[tuple[str, str]]:
        return [
            (channel.secret, contracts.notify_prefix(name))
            for name, channel in self.bundle.cluster.notify.items()
        ]
