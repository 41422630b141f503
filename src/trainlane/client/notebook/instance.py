"""A DSW instance with a job's image and the volume. It never runs without a shutdown timer."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from trainlane.configs.errors import InputError, TrainlaneError, TransientError, WorkError
from trainlane.configs.plan import JobSpec, Plan
from trainlane.configs.problems import suggest
from trainlane.configs.resolve import dlc_rules
from trainlane.configs.schema.fields import PLACEHOLDER
from trainlane.configs.schema.kind_options import DlcOptions
from trainlane.configs.schema.pai import Pai
from trainlane.core.pai import client, resources
from trainlane.core.pai.client import Body, RefusedError
from trainlane.core.records.contracts import digest

MAX_NAME = 27
_OURS = {"Key": "created-by", "Value": "trainlane"}
_IDLE = ("Stopped", "Failed")
_TIMEOUT_S = 1800
_LOST_ANSWERS = 10


@dataclass(frozen=True)
class NotebookState:
    name: str
    status: str
    """DSW's own word, or Absent."""
    id: str | None = None
    image: str | None = None
    url: str | None = None
    shuts_down_at: str | None = None
    reason: str | None = None


def notebook_job(plan: Plan, name: str | None, *, needs_image: bool) -> JobSpec:
    """Return a job of the pipeline's first point.

    Its command is not run, so a placeholder there does no harm.
    """
    jobs = plan.runnable[0].jobs
    if not jobs:
        raise InputError(f"{plan.pipeline.name} has no job, so there is no image for a notebook")
    name = name or (next(iter(jobs)) if len(jobs) == 1 else "train")
    if name not in jobs:
        raise InputError(f"{plan.pipeline.name} has no job {name!r} (see --job); {suggest(name, jobs)}")
    if needs_image and (missing := PLACEHOLDER.search(jobs[name].image or "")):
        raise InputError(f"a notebook needs an image: --set jobs.{name}.image=…  ({missing[1]})")
    return jobs[name]


def default_name(pipeline: str, job: str) -> str:
    name = f"{pipeline}_{job}".replace("-", "_")
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 7]}_{digest([pipeline, job])[:6]}"


def create_instance_request(name: str, job: JobSpec, pai: Pai, mount: str) -> Body:
    instance_type = dlc_rules.instance_type(pai, job)
    volume = {"Uri": resources.volume_address(pai)} if pai.has_address else {"DatasetId": pai.data_source}
    env = {variable: value for variable, value in job.env.items() if not PLACEHOLDER.search(value)}
    request = {
        "InstanceName": name,
        "WorkspaceId": pai.workspace,
        "ImageUrl": job.image,
        "EcsSpec": instance_type,
        "ResourceId": None if instance_type else pai.quota,
        "RequestedResource": None if instance_type else resources.quota_resources(job, ""),
        "Datasets": [{**volume, "MountPath": mount}],
        "EnvironmentVariables": env | {"DEVICE_TYPE": job.device_type, "DIST_BACKEND": job.backend},
        "Driver": options.driver if isinstance(options := job.typed_options, DlcOptions) else None,
        "UserVpc": resources.user_vpc(pai, "VSwitchId"),
        "Labels": [_OURS],
    }
    return resources.present(request)


class Notebook:
    poll_s = 3.0

    def __init__(self, pai: Pai, name: str, log: Callable[[str], None]) -> None:
        self._pai, self._name, self._log, self._api = pai, name, log, client.dsw(pai)
        self._timer_set = False

    def state(self) -> NotebookState:
        instance = self._find()
        if instance is None:
            return NotebookState(self._name, "Absent")
        return NotebookState(
            self._name,
            instance["Status"],
            instance["InstanceId"],
            instance.get("ImageUrl"),
            instance.get("JupyterlabUrl") or instance.get("InstanceUrl"),
            (instance.get("InstanceShutdownTimer") or {}).get("DueTime"),
            instance.get("ReasonMessage") or None,
        )

    def open(self, job: JobSpec, mount: str, lifetime_s: float) -> None:
        """Create or restart the instance, set its shutdown timer anew, and wait until it runs."""
        request = create_instance_request(self._name, job, self._pai, mount)
        before = self._find()
        if before and before.get("ImageUrl") != job.image:
            raise InputError(
                f"the notebook {self._name} has the image {before.get('ImageUrl')}, and the job has "
                f"{job.image}; remove it with --delete, or give another --name"
            )
        self._timer_set = False
        try:
            self._start(before, request)
            self._until(lambda instance: self._is_ready(instance, lifetime_s), "running")
        except BaseException:
            # Also after Ctrl-C. One that ran already may hold somebody's work, and is left alone.
            if not self._timer_set and not (before and before["Status"] == "Running"):
                self._abandon()
            raise

    def stop(self) -> None:
        self._until(self._is_stopped, "stopped")

    def delete(self) -> None:
        self.stop()
        self._until(self._is_gone, "deleted")

    def _start(self, instance: Body | None, request: Body) -> None:
        if instance and instance["Status"] == "Stopping":
            self.stop()
        elif instance and instance["Status"] not in _IDLE:
            return
        with suppress(TransientError):  # what follows shows whether it arrived
            if instance:
                self._api.call("StartInstance", instance["InstanceId"])
            else:
                self._api.call("CreateInstance", body=request)
        self._until(lambda now: bool(now and (not instance or now["Status"] not in _IDLE)), "starting", 60)

    def _is_ready(self, instance: Body | None, lifetime_s: float) -> bool:
        if instance is None or instance["Status"] in _IDLE:
            why = instance and (instance.get("ReasonMessage") or f"it is {instance['Status']}")
            raise WorkError(f"the notebook {self._name} did not start: {why or 'it was deleted'}")
        running: bool = instance["Status"] == "Running"
        if not self._timer_set:
            try:
                self._set_timer(instance, lifetime_s)
            except RefusedError as error:
                if running or error.throttled:  # else DSW may yet take it, once the instance runs
                    raise
        return running

    def _set_timer(self, instance: Body, lifetime_s: float) -> None:
        if instance.get("InstanceShutdownTimer"):
            self._api.call("DeleteInstanceShutdownTimer", instance["InstanceId"])
        timer = {"RemainingTimeInMs": round(lifetime_s * 1000)}
        self._api.call("CreateInstanceShutdownTimer", instance["InstanceId"], body=timer)
        self._timer_set = True

    def _is_stopped(self, instance: Body | None) -> bool:
        if instance is None or instance["Status"] in _IDLE:
            return True
        if instance["Status"] not in ("Stopping", "Saving", "Deleting"):
            self._api.call("StopInstance", instance["InstanceId"], body={"SaveImage": False})
        return False

    def _is_gone(self, instance: Body | None) -> bool:
        if instance and instance["Status"] != "Deleting":
            self._api.call("DeleteInstance", instance["InstanceId"])
        return instance is None

    def _abandon(self) -> None:
        try:
            if not self._is_stopped(self._find()):
                self._log(f"{self._name} has no shutdown timer, so it is being stopped")
        except InputError:
            return
        except TrainlaneError:
            self._log(f"{self._name} may be running with no shutdown timer; stop it with --stop")

    def _until(self, done: Callable[[Body | None], bool], goal: str, timeout_s: float = _TIMEOUT_S) -> None:
        status, lost = None, 0
        for _ in range(round(timeout_s / Notebook.poll_s)):
            try:
                instance = self._find()
                if done(instance):
                    return
                if instance and instance["Status"] != status:
                    status = instance["Status"]
                    self._log(f"{self._name}: {status}")
                lost = 0
            except (TransientError, RefusedError) as error:
                lost += 1
                if lost > _LOST_ANSWERS or (isinstance(error, RefusedError) and not error.throttled):
                    raise
            time.sleep(self.poll_s)
        raise WorkError(f"the notebook {self._name} is not {goal} after {timeout_s:g}s; try again")

    def _find(self) -> Body | None:
        query = {"WorkspaceId": self._pai.workspace, "InstanceName": self._name, "ResourceId": "ALL"}
        for found in self._api.pages("ListInstances", "Instances", query):
            if found.get("InstanceName") == self._name:  # the filter matches parts of names
                if _OURS not in (found.get("Labels") or []):
                    raise InputError(
                        f"trainlane did not create the instance {self._name}; give another --name"
                    )
                return found
        return None
