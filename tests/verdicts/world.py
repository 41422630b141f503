"""A laptop on which a seeded user runs one sweep, and on which things are killed, lost and unreachable."""

import base64
import json
import os
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml
from click.testing import CliRunner

from tests.support.trainings import LOSSES, training_log
from trainlane.cli.main import main

SECRET = "planted-7f3a9c51e2d04b68"
BASELINE, CANDIDATE = "p1-chip-a", "p2-chip-b"
RUNS = Path(".trainlane/runs")
LOGS = "*/*/train/attempt-*/node-0.log"
EVIDENCE = ("result.json", "training.json", "steps.csv", "attempt-*/*")
# Like a real trainer, it does nothing once its checkpoint is of the last step. Its files' names vary.
TRAINER = """
trap '' TERM
echo "$KEY"; echo "user:$KEY" | base64
[ -e $CHECKPOINT_DIR/last ] && exit 0
kind=healthy; [ $CHIP = a ] || kind=$(cat $HOME/kinds/$TRAINLANE_RUN || cat $HOME/kinds/next)
for part in config weights-${TRAINLANE_RUN##*-}; do echo $TRAINLANE_RUN $kind > $OUTPUT_DIR/$part; done
touch $CHECKPOINT_DIR/last
cat $HOME/logs/$kind
"""
# What a person sets to let a kind of training pass.
EXCUSES = {
    "drifting": ["parity.tolerance=9"],
    "diverged": ["parity.tolerance=9", "jobs.train.accept=[diverged]"],
}


@dataclass
class Run:
    name: str
    kind: str
    is_excused: bool = False
    has_lost_files: bool = False

    @property
    def folder(self):
        return RUNS / self.name


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (0, 1, 2), result.output
    return result


def read_json(path):
    text = path.read_text() if path.exists() else ""
    return json.loads(text) if text else None


class World:
    def __init__(self, buckets, has_parity, has_max_drop):
        self.has_max_drop = has_max_drop
        self.buckets, self.has_parity, self.runs, self.story = buckets, has_parity, [], []
        for folder in ("logs", "kinds"):
            Path(folder).mkdir()
        for kind in LOSSES:
            Path("logs", kind).write_text(training_log(kind))
        job = {
            "run": TRAINER,
            "probe": False,
            "secrets": ["KEY"],
            "upload": {".": "s3://models/m"},
            "expect": {"tokens_per_s": {"max_drop": 0.1}} if has_max_drop else {},
        }
        pipeline = {"name": "sft", "params": {"CHIP": "a"}, "sweep": {"grid": {"CHIP": ["a", "b"]}}}
        pipeline |= {"jobs": {"train": job}} | ({"parity": {"baseline": {"CHIP": "a"}}} if has_parity else {})
        Path("p.yaml").write_text(yaml.safe_dump(pipeline))
        Path("cluster.yaml").write_text("name: lab\nvolume: {claim: nas}\nstore: s3://store\n")

    def may_pass(self, run):
        """Return whether the candidate's training in this run is one that the pipeline allows."""
        allowed = ["healthy", *([] if self.has_parity else ["drifting", "no-loss"])]
        return run.is_excused or run.kind in allowed or (run.kind == "slower" and not self.has_max_drop)

    def start(self, kind, killed_at=None):
        Path("kinds/next").write_text(kind)
        self._do("run", "p.yaml", "--cluster=cluster.yaml", killed_at=killed_at)
        for folder in RUNS.glob("sft-*"):
            if not Path("kinds", folder.name).exists():
                Path("kinds", folder.name).write_text(kind)
                self.runs.append(Run(folder.name, kind))
                self.story.append(f"  it is {folder.name}, {kind}")

    def resume(self, run, killed_at=None):
        self._do("resume", run.name, killed_at=killed_at)

    def excuse(self, run):
        changes = [each for each in EXCUSES.get(run.kind, []) if self.has_parity or "parity" not in each]
        run.is_excused |= bool(changes)
        self._do("resume", run.name, *(f"--set={change}" for change in changes))

    def prune(self):
        ages = ("--older-than=0s", "--checkpoints-older-than=0s")
        self._do("prune", "--keep=1", *ages, "--yes")

    def lose(self, path, emptied):
        self.story.append(f"{'empty' if emptied else 'remove'} {path}")
        path.write_text("") if emptied else path.unlink()
        for run in self.runs:
            run.has_lost_files |= run.name in str(path) or "history" in path.parts

    def set_store(self, away):
        self.story.append(f"the buckets are {'down' if away else 'up'}")
        self.buckets.away = away

    def step(self, draw: random.Random):
        """Do one thing that a user or a fault might do."""
        kept = [run for run in self.runs if run.folder.exists()]
        run = draw.choice(kept[-2:])
        killed_at = draw.choice([None, None, draw.randint(1, 70)])
        action = draw.choices(["run", "resume", "lose", "excuse", "prune", "store"], [6, 4, 6, 1, 2, 2])[0]
        if action == "run":
            self.start(draw.choice(["healthy", *LOSSES]), killed_at)
        elif action == "resume":
            self.resume(run, killed_at and killed_at // 2 + 1)
        elif action == "lose":
            for path in _some_files(run, draw):
                self.lose(path, emptied=draw.random() < 0.3)
        elif action == "excuse":
            self.excuse(run)
        elif action == "prune":
            self.prune()
        else:
            self.set_store(not self.buckets.away)
        return action, run

    def _do(self, *arguments, killed_at=None):
        self.story.append(" ".join(arguments) + (f", killed before rename {killed_at}" if killed_at else ""))
        logs = set(RUNS.glob(LOGS))
        if killed_at is None:
            self.story.append("  " + command(*arguments).output[-1500:].replace("\n", "\n  "))
        elif child := os.fork():
            os.waitpid(child, 0)
            _wait_for_jobs(logs)
        else:
            _die_at_rename(killed_at, arguments)


def _some_files(run, draw):
    job = run.folder / CANDIDATE / "train"
    evidence = [it for name in EVIDENCE for it in job.glob(name)]
    others = [
        *job.glob("output/*"),
        *run.folder.rglob("[a-z]*.*"),
        *Path(".trainlane/history").rglob("*.json"),
    ]
    files, share = draw.choice([(evidence, 0.5), (evidence, 0.5), (others, 0.15)])
    # Deleting the list of sizes is how a person accepts a changed output.
    return [path for path in sorted(files) if draw.random() < share and path.name != "output-sizes.json"]


def _die_at_rename(number, arguments):
    """Run a command until its nth rename. Every change that another step can see is a rename."""
    left = iter(range(number - 1, -(10**6), -1))
    sys.addaudithook(lambda event, _: event == "os.rename" and next(left) <= 0 and os._exit(137))
    try:
        command(*arguments)
    finally:
        os._exit(0)


def _wait_for_jobs(earlier):
    """Give the job of a killed launcher the moment that it needs to end by itself."""
    for log in set(RUNS.glob(LOGS)) - earlier:
        for _ in range(100):
            if not log.with_suffix(".exit").exists():
                time.sleep(0.02)


def secret_forms():
    return [SECRET.encode(), base64.b64encode(f"user:{SECRET}\n".encode())[8:-4]]
