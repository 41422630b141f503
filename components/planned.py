"""The Argo templates of a pipeline's steps, which take the id of a request file on the volume.

Argo stores each call's parameters in the Workflow, so short ids let a sweep be large.
"""

from dataclasses import dataclass
from typing import Any

from hera.workflows import Artifact, Container, NoneArchiveStrategy, Parameter

from trainlane.components import container
from trainlane.components.container import output
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.records import bundle_codec, contracts
from trainlane.steps.entrypoint import context
from trainlane.steps.pin_inputs.shared_pins import REVISIONS_OUTPUT


@dataclass(frozen=True)
class PlannedSteps:
    bundle: Bundle

    def prepare(self) -> Container:
        named = self.bundle.cluster.secrets
        secrets = [
            (getattr(named, use), f"TRAINLANE_CHECK_{use.upper()}_") for use in ("storage", "hub", "pai")
        ]
        secrets += [(named.jobs, contracts.JOB_SECRET_PREFIX), *self._channels()]
        return self._step("prepare", self.bundle, secrets=secrets, mounts_volume=False)

    def pin_inputs(self) -> Container:
        lists = [output(name, default="[]") for name in (*SECTIONS, "once", "points")]
        if self.bundle.sharding:
            lists.append(output(REVISIONS_OUTPUT, "For the sweep's other clusters.", of_workflow=True))
        return self._step(
            "pin-inputs",
            self.bundle,
            outputs=[*lists, output("run", "The run's name, and so its folder's.", of_workflow=True)],
            secrets=container.staging_secrets(self.bundle.cluster),
        )

    def staging(self, step: str) -> Container:
        return self._step(
            step,
            inputs=[Parameter(name="input")],
            outputs=[output("path"), output("revision")],
            secrets=container.staging_secrets(self.bundle.cluster),
            resources=container.STAGING,
        )

    def train(self) -> Container:
        return self._step("train", inputs=_job(), secrets=container.training_secrets(self.bundle.cluster))

    def collect(self) -> Container:
        return self._step("collect", inputs=_job(), secrets=container.collecting_secrets(self.bundle.cluster))

    def report(self) -> Container:
        outputs: list[Parameter | Artifact] = [
            output(name, of_workflow=True) for name in (*contracts.HEADLINE_METRICS, "summary")
        ]
        if self.bundle.cluster.argo.artifacts:
            page = f"{context.OUTPUTS}/{contracts.REPORT_FILE}"
            outputs.append(Artifact(name="report", path=page, optional=True, archive=NoneArchiveStrategy()))
        secrets = [*container.collecting_secrets(self.bundle.cluster), *self._channels()]
        if tracker := self.bundle.cluster.mlflow:
            secrets.append((tracker.secret, None))
        return self._step("report", outputs=outputs, secrets=secrets)

    def clean_up(self, pipeline: Pipeline) -> Container:
        cluster = self.bundle.cluster
        return self._step(
            "clean-up",
            Bundle(pipeline=pipeline.model_dump(include={"name", "notify"}), profiles={}, cluster=cluster),
            outputs=[output("unreported", default="false")],
            secrets=[(cluster.secrets.pai, None), *self._channels()],
            mounts_volume=False,
        )

    def _step(self, step: str, carrying: Bundle | None = None, **settings: Any) -> Container:
        values = {"resumes": self.bundle.resumes} if self.bundle.resumes else {}
        values |= {"bundle": bundle_codec.encode(carrying)} if carrying else {}
        return container.step_container(step, self.bundle.cluster, values=values, **settings)

    def _channels(self) -> list[tuple[str, str]]:
        return [
            (channel.secret, contracts.notify_prefix(name))
            for name, channel in self.bundle.cluster.notify.items()
        ]


def _job() -> list[Parameter]:
    return [Parameter(name="point"), Parameter(name="job")]
