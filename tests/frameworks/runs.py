"""Running a recipe on this machine with a framework's real environment, and checking a trainer's run."""

import array
import csv
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.frameworks import environments

HERE = Path(__file__).parent
# The run gets a network of its own with nothing but loopback, since Ray and Paddle listen on every address.
ON_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False"}
STEPS, CHECKPOINT_EVERY, KILLED_AT, RESUMED_FROM = 24, 4, 12, 8


@dataclass
class Run:
    folder: Path
    result: dict
    stderr: str

    def job(self, name="train"):
        return self.result["points"][0]["jobs"][name]

    def job_folder(self, name="train"):
        return self.folder / ".trainlane/runs" / self.result["run"] / "main" / name

    def log(self, node=0, attempt=1, job="train"):
        return (self.job_folder(job) / f"attempt-{attempt}/node-{node}.log").read_text()

    def observed(self, attempt, rank):
        """Return the steps that observer/sitecustomize.py saw in one rank."""
        path = self.folder / f"attempt-{attempt}-rank-{rank}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]


def trainlane(folder, framework, *arguments, status=0, **variables):
    path = os.pathsep.join([str(environments.provide(framework) / "bin"), os.environ["PATH"]])
    env = os.environ | OFFLINE | {"PATH": path, "HOME": str(folder)} | variables
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # importing the framework is most of a run's work
    command = [*ON_LOOPBACK, Path(sys.executable).with_name("trainlane"), *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=1800)
    assert done.returncode == status, done.stderr[-6000:]
    return done


def run_recipe(folder, framework, recipe, settings, *, status=0, **variables):
    overrides = [
        f"--set={key}={value}"
        for key, value in ({"models.MODEL": environments.tiny_model()} | settings).items()
    ]
    done = trainlane(folder, framework, "run", recipe, "--json", *overrides, status=status, **variables)
    return Run(folder, json.loads(done.stdout), done.stderr)


def observing(folder):
    return {"PYTHONPATH": str(HERE / "observer"), "OBSERVED": str(folder)}


def run_with_a_kill(folder, framework, recipe, rank, file):
    """Train on two nodes. In the first attempt `rank` dies in the middle of writing a checkpoint's `file`."""
    settings = {"STEPS": STEPS, "CHECKPOINT_EVERY": CHECKPOINT_EVERY, "LR": "3e-3"}
    kill = {"KILL_IN": f"{rank} {file}", "KILL_AFTER": str(KILLED_AT)}
    return run_recipe(folder, framework, recipe, settings, **observing(folder), **kill)


def weights(steps):
    return [step["weights_before"] for step in steps]


def embedding_sum(model):
    """Return what the observer calls a model's weights, from its safetensors file."""
    content = next(model.glob("*.safetensors")).read_bytes()
    data = 8 + int.from_bytes(content[:8], "little")
    start, end = json.loads(content[8:data])["model.embed_tokens.weight"]["data_offsets"]
    return sum(map(abs, array.array("f", content[data + start : data + end])))


def _counted_tokens(steps, metrics):
    """The observer sees the embedding's input, which has padding."""
    return sum(step["tokens"] for step in steps) * (1 - metrics.get("padding", 0))


class TrainerChecks:
    """What must hold for every trainer. A subclass has the fixture `run`, from `run_with_a_kill`."""

    def test_the_nodes_form_one_job(self, run):
        first, second = run.observed(2, rank=0), run.observed(2, rank=1)

        assert [step["batch"] for step in first] != [step["batch"] for step in second]
        assert weights(first) == weights(second)
        assert len(set(weights(first))) == len(first)

    def test_the_retry_resumes_from_the_newest_complete_checkpoint(self, run):
        killed, resumed = run.observed(1, rank=0), run.observed(2, rank=0)

        assert (run.job()["status"], run.job()["attempts"]) == ("succeeded", 2)
        assert len(killed) >= KILLED_AT and len(resumed) == STEPS - RESUMED_FROM
        # Equal weights after these steps show that the optimizer and the place in the data were restored too.
        repeated = weights(killed[RESUMED_FROM:KILLED_AT])
        assert weights(resumed[: len(repeated)]) == pytest.approx(repeated, rel=1e-6)

    def test_speed_is_that_of_the_last_attempt(self, run):
        metrics = run.job()["metrics"]
        first, second = (run.observed(2, rank) for rank in (0, 1))
        # The time of a step that holds a save is not that of training.
        kept = [at for at in range(metrics["warmup_skipped"], len(first)) if not first[at]["has_saved"]]
        seconds = sum(first[at]["ended"] - first[at - 1]["ended"] for at in kept)
        tokens = _counted_tokens([steps[at] for steps in (first, second) for at in kept], metrics)

        assert metrics["step_time_s"] == pytest.approx(seconds / len(kept), rel=0.05)
        assert metrics["tokens_per_s"] == pytest.approx(tokens / seconds, rel=0.05)

    def test_tflops_follow_from_the_tokens(self, run):
        metrics, steps = run.job()["metrics"], run.observed(2, rank=0) + run.observed(2, rank=1)
        seq_len = _counted_tokens(steps, metrics) / sum(step["samples"] for step in steps)
        layers, hidden, inner, vocabulary = 2, 32, 64, 259  # of tiny_model.py
        multiplied = layers * (4 * hidden * hidden + 3 * hidden * inner) + hidden * vocabulary
        flops_per_token = 6 * multiplied + 6 * layers * hidden * seq_len

        expected = flops_per_token * metrics["tokens_per_s"] / 2 / 1e12
        assert metrics["tflops_per_device"] == pytest.approx(expected, rel=0.05)

    def test_the_curve_covers_both_attempts(self, run):
        with (run.job_folder() / "steps.csv").open() as file:
            rows = list(csv.DictReader(file))
        metrics = run.job()["metrics"]

        assert [int(row["step"]) for row in rows] == list(range(1, STEPS + 1))
        assert metrics["first_loss"] == pytest.approx(float(rows[0]["loss"]))
        assert metrics["first_loss"] == pytest.approx(math.log(259), abs=0.1)  # random weights guess evenly
        assert metrics["loss"] == pytest.approx(float(rows[-1]["loss"])) and metrics["loss"] < 4.5
        assert run.job()["findings"] == []

    def test_training_starts_from_the_given_model_and_its_result_is_in_the_output(self, run):
        first, *_, last = weights(run.observed(1, rank=0) + run.observed(2, rank=0))
        trained = run.job_folder() / "output/model"

        assert first == pytest.approx(embedding_sum(environments.tiny_model()), rel=1e-5)
        assert embedding_sum(trained) == pytest.approx(last, abs=abs(last - first) / 4)
        assert (trained / "config.json").exists() and (trained / "tokenizer.json").exists()
