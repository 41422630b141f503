"""Finding and stopping DLC jobs."""

import time
from datetime import timedelta

from trainlane.configs.errors import TransientError
from trainlane.configs.schema.pai import Pai
from trainlane.core import clock
from trainlane.core.pai import client
from trainlane.core.pai.client import Body, RefusedError

FINAL = ("Succeeded", "Failed", "Stopped")
# Unasked, ListJobs looks back only a week, and a job may train for longer.
_LOOK_BACK = timedelta(days=365)


class Jobs:
    def __init__(self, pai: Pai) -> None:
        self._workspace, self._api = pai.workspace, client.dlc(pai)

    def create(self, request: Body) -> str:
        """Start a job, and return its id.

        DLC has no idempotency token: each call that arrives starts a paid job.
        """
        if not (job_id := self._api.call("CreateJob", body=request).get("JobId")):
            raise TransientError("PAI's answer to CreateJob names no job")
        return str(job_id)

    def get(self, job_id: str) -> Body | None:
        try:
            return self._api.call("GetJob", job_id, body={})
        except RefusedError as error:
            if error.not_found:
                return None
            raise

    def named(self, name: str) -> list[Body]:
        """Return the jobs of exactly this name, oldest first."""
        return [job for job in self._search(DisplayName=name) if job["DisplayName"] == name]

    def paid_for_by(self, uid: str) -> list[str]:
        """Return the ids of one Workflow's jobs that have not ended."""
        owned = (job for job in self._search(DisplayName=uid) if job["DisplayName"].endswith(f".{uid}"))
        return [job["JobId"] for job in owned if job.get("Status") not in FINAL]

    def live_with(self, tags: dict[str, str]) -> list[Body]:
        """Return the jobs that have these tags and have not ended."""
        return [job for job in self._search(Tags=tags) if job.get("Status") not in FINAL]

    def log(self, job_id: str, pod_id: str, lines: int) -> str:
        answer = self._api.call("GetPodLogs", job_id, pod_id, body={"MaxLines": lines})
        return "".join(f"{line}\n" for line in answer.get("Logs") or [])

    def stop(self, job_id: str) -> bool:
        """Ask DLC to stop a job, and return whether it has ended.

        If not, ask again: DLC may refuse to stop a job that is changing state.
        """
        job = self.get(job_id)
        if job is None or job.get("Status") in FINAL:
            return True
        if job.get("Status") != "Stopping":
            try:
                self._api.call("StopJob", job_id)
            except RefusedError as error:
                if error.code != "BadRequest" and not error.not_found:
                    raise
        return False

    def end(self, job_ids: list[str], timeout_s: float = 900, poll_s: float = 2) -> None:
        """Stop these jobs, and wait until all have ended."""
        deadline = time.monotonic() + timeout_s
        while job_ids := [job_id for job_id in job_ids if not self.stop(job_id)]:
            if time.monotonic() > deadline:
                raise TransientError(f"DLC has not yet stopped {', '.join(job_ids)}; see PAI's console")
            time.sleep(poll_s)

    def _search(self, **filters: object) -> list[Body]:
        since = (clock.now() - _LOOK_BACK).strftime("%Y-%m-%dT%H:%M:%SZ")
        query = {"WorkspaceId": self._workspace, "StartTime": since, **filters}
        found = self._api.pages("ListJobs", "Jobs", query)
        return sorted(found, key=lambda job: (job.get("GmtCreateTime", ""), job["JobId"]))
