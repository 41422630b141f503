"""One pipeline reads what another made, by `run://`."""

import json
from pathlib import Path

import pytest

import trainlane as api
from tests.support.laptop import laptop, trainlane
from trainlane.configs.errors import TrainlaneError

__all__ = ["laptop"]
TRAINER = """
name: trainer
params: {N: 1}
jobs:
  tokenize: {once: true, run: 'echo tokens > "$OUTPUT_DIR/n"'}
  train:
    run: mkdir "$OUTPUT_DIR/model"; echo $N | tee "$CHECKPOINT_DIR/n" > "$OUTPUT_DIR/model/n"; test $N != 0
"""


def train(**overrides):
    Path("trainer.yaml").write_text(TRAINER)
    return api.run(api.load("trainer.yaml", overrides=overrides), echo=len).run


def read(source):
    """Returns what a job finds in the source's file `n`, and the source that its result names."""
    Path("p.yaml").write_text(
        f"name: p\nmodels: {{M: '{source}'}}\njobs: {{a: {{run: 'cp $M/n $OUTPUT_DIR'}}}}"
    )
    result = api.run(api.load("p.yaml"), echo=len)
    found = Path(f".trainlane/runs/{result.run}/main/a/output/n").read_text().strip()
    return found, result.points[0].jobs["a"].inputs["M"].source


def test_a_pipelines_name_means_its_latest_run_that_succeeded_and_prune_keeps_it():
    unused, good, failed = train(N=1), train(N=2), train(N=0)

    assert read("run://trainer/train/output/model") == ("2", f"run://{good}/train/output/model")
    assert read(f"run://{failed}/train/checkpoints")[0] == "0"
    assert read("run://trainer/tokenize/output")[0] == "tokens"
    with pytest.raises(TrainlaneError, match="has not succeeded, so its output may be incomplete"):
        read(f"run://{failed}/train/output")

    Path(".trainlane/runs", unused).joinpath("results.json").write_text("{")
    assert read("run://trainer/train/checkpoints")[0] == "2"
    flags = ("--older-than=0", "--checkpoints-older-than=0", "--keep=4", "--json")
    assert [item["path"] for item in json.loads(trainlane("prune", *flags).stdout)["items"]] == [
        f"runs/{unused}/main/train/checkpoints"
    ]


def test_prune_keeps_an_old_run_while_a_kept_run_reads_it():
    unused, used = train(N=1), train(N=2)
    read("run://trainer/train/output/model")
    train(N=3)

    trainlane("prune", "--older-than=0", "--keep=1", "--yes")

    assert [Path(".trainlane/runs", run).exists() for run in (unused, used)] == [False, True]


def test_a_sweeps_point_must_be_named_and_a_mistake_says_what_there_is():
    run = train(**{"sweep.grid.N": "[1, 2]"})

    assert read("run://trainer/p2-n-2/train/output/model")[0] == "2"
    for source, message in {
        "run://trainer/train/output": f"in 2 points; name one, as in run://{run}/p1-n-1/train/output",
        "run://trainor/train/output": "did you mean `trainer`?",
        "run://trainer/trian/output": "did you mean `train`?",
        "run://trainer/tokenize/checkpoints": "holds no files",
        "run://trainer/train": "is not run://RUN/JOB/output",
        "run://trainer/tokenize/output/../..": "is not run://RUN/JOB/output",
    }.items():
        with pytest.raises(TrainlaneError) as caught:
            read(source)
        assert message in str(caught.value)
