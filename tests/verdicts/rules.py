"""What must hold in a `World` after everything that happens in it."""

import hashlib
import json
from pathlib import Path

from tests.verdicts.world import BASELINE, CANDIDATE, RUNS, command, read_json, secret_forms
from trainlane.configs.errors import TrainlaneError
from trainlane.steps.pin_inputs.run_outputs import find_run_output


def printed(*arguments):
    """Return a command's JSON, or None if it could only say why it has none."""
    text = command(*arguments, "--json").stdout
    return json.loads(text) if text else None


def views(run):
    """Return what each view says of the candidate's job, leaving out those that have no verdict."""

    def in_results(results):
        jobs = (point["jobs"].get("train", {}) for point in (results or {}).get("points", [])[1:])
        return next(jobs, {}).get("status")

    result = read_json(run.folder / CANDIDATE / "train/result.json") or {}
    results = read_json(run.folder / "results.json")
    said = {"result.json": result.get("status")}
    if not results:  # the run has not ended
        return {} if result.get("withheld") == "its parity is pending" else said
    said["results.json"], said["report"] = in_results(results), in_results(printed("report", run.name))
    jobs = (printed("status", run.name) or {}).get("jobs", [])
    said["status"] = next((job["status"] for job in jobs if job["point"] == CANDIDATE), None)
    if results["store"]:
        stored = read_json(Path("buckets/store/runs", run.name, "results.json"))
        assert stored, "the run links to a store that does not have it"
        said["store"] = in_results(stored)
    for series in (printed("history", "sft") or {}).get("series", []):
        if series["params"] == {"CHIP": "b"} and run.name in json.dumps(series["failed_runs"]):
            said["history"] = "failed"
    return said


class Rules:
    def __init__(self, world):
        self.world, self.had_model = world, False

    def check(self, action):
        for run in (run for run in self.world.runs[-3:] if run.folder.exists()):
            said = {view: status for view, status in views(run).items() if status in ("succeeded", "failed")}
            assert len(set(said.values())) < 2, f"the views of {run.name} disagree: {said}"
            self._red_stays_red(run, "succeeded" in said.values())
        self._uploads_are_whole()
        self._only_good_outputs_are_read(action)
        for path in filter(Path.is_file, Path("buckets").rglob("*")):
            assert not any(form in path.read_bytes() for form in secret_forms()), f"a secret is in {path}"

    def _red_stays_red(self, run, is_green):
        """The same run trains the same way each time, so not even new training may make it green."""
        assert not is_green or self.world.may_pass(run), f"{run.name} is green, but it is {run.kind}"

    def _uploads_are_whole(self):
        by_name = {run.name: run for run in self.world.runs}
        for address in Path("buckets/models/m").glob("*"):
            manifest = read_json(address / "trainlane-upload.json")
            files = {it.name: it.read_bytes() for it in address.glob("[!.t]*")}
            if manifest and manifest["complete"]:
                digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
                assert digests == {it["path"]: it["sha256"] for it in manifest["files"]}, "not one model"
                assert len(files) == 2, "not one model"
                assert {it.split()[0].decode() for it in files.values()} == {manifest["run"]}, "not one model"
            for source in (by_name[content.split()[0].decode()] for content in files.values()):
                assert address.name == BASELINE or self.world.may_pass(source), f"{source} was published"

    def _only_good_outputs_are_read(self, action):
        for run in self.world.runs:
            if not self.world.may_pass(run) and run.kind != "slower":
                assert not _can_be_read(run.name), f"run:// gives {run}"
        has_model = _can_be_read("sft")
        assert has_model or not (action == "prune" and self.had_model), "prune removed the only good model"
        self.had_model = has_model


def _can_be_read(name):
    try:
        return bool(find_run_output(f"run://{name}/{CANDIDATE}/train/output", RUNS.parent.absolute()))
    except TrainlaneError:
        return False
