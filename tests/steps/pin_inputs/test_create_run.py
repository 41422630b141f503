import pytest

from tests.support.documents import loaded
from tests.support.folder_buckets import buckets
from trainlane.configs.errors import InputError
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, Owner
from trainlane.core.records.results import JobResult
from trainlane.core.records.upload_manifest import UploadManifest
from trainlane.pipelines.packing import pack
from trainlane.steps.pin_inputs.step import create_run, read_run

__all__ = ["buckets", "loaded"]
PIPELINE = """
name: p
code: {SRC: ./src, COPY: {source: ./src, writable: true}}
jobs:
  build: {once: true, run: x, upload: {.: 'oss://b/built'}}
  train: {run: x, inputs: {BUILT: job://build/output}}
sweep: {grid: {SEED: [1, 2]}}
"""


@pytest.fixture
def volume(tmp_path, buckets):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/word").write_text("old")
    return tmp_path / "nas"


def prepared(pipeline, volume, owner="first", **bundle):
    changed = pipeline.bundle.model_copy(update=bundle)
    return create_run("r", changed, pipeline.plan, volume, Owner(uid=owner), len)


def requests(volume, job):
    return [JobRequest.require(path) for path in sorted(volume.glob(f"runs/r/*/{job}/request.json"))]


def test_points_share_an_input_and_a_once_job(loaded, volume):
    work = prepared(loaded(PIPELINE), volume)

    (build,) = requests(volume, "build")
    assert (len(work.inputs["code"]), work.once, work.points) == (
        1,
        [build.point],
        ["p1-seed-1", "p2-seed-2"],
    )
    assert (build.params, build.job.upload) == ({}, {".": "oss://b/built"})
    for train in requests(volume, "train"):
        assert (train.after, train.inputs["BUILT"].path) == ([build.folder], f"{build.reuse}/output")
        assert (train.inputs["SRC"].writable, train.inputs["COPY"].writable) == (False, True)


def test_an_address_that_is_taken_stops_the_run_before_it_starts(loaded, volume, buckets):
    theirs = UploadManifest(run="x", owner={"pipeline": "theirs", "job": "build"}, complete=True, files=[])
    theirs.save(buckets.root / "b/built/trainlane-upload.json")
    with pytest.raises(InputError, match="upload of the job build of the pipeline theirs"):
        prepared(loaded(PIPELINE), volume)
    assert not (volume / "runs").exists()


def test_different_outputs_of_a_once_job_never_upload_over_each_other(loaded, volume):
    work = prepared(loaded(PIPELINE, {"sweep.grid.accelerator": "[cpu, h100]"}), volume)

    uploads = {build.job.upload["."] for build in requests(volume, "build")}

    assert uploads == {f"oss://b/built/{home}" for home in work.once}
    assert len(uploads) == 2


def test_a_second_try_keeps_the_pins_and_another_owner_must_resume(loaded, volume, tmp_path):
    pipeline = loaded(PIPELINE)
    work = prepared(pipeline, volume)
    pins = read_run(volume, "r").inputs
    (tmp_path / "src/word").write_text("newer")

    assert prepared(pipeline, volume) == work
    with pytest.raises(InputError, match="trainlane resume r"):
        prepared(pipeline, volume, "second")

    done = JobResult(status="succeeded", accelerator="cpu", nodes=1, devices=1)
    done.save(volume / requests(volume, "train")[0].folder / contracts.RESULT_FILE)
    assert prepared(pipeline, volume, "second", resumes="r").points == ["p2-seed-2"]
    record = read_run(volume, "r")
    assert (record.inputs, record.owner.uid) == (pins, "second")


def test_a_packed_folder_is_staged_at_once_and_left_out_of_the_record(loaded, volume):
    pipeline = loaded(PIPELINE)

    work = prepared(pipeline, volume, base=None, folders=pack(pipeline, upload=False).folders)

    record = read_run(volume, "r")
    (pinned,) = record.inputs.values()
    assert (work.inputs["code"], pinned.source) == ([], "./src")
    assert (volume / pinned.path / "word").read_text() == "old"
    assert [folder.data for folder in record.bundle.folders.values()] == [None]


def test_a_folder_that_was_never_packed_is_named_and_starts_no_run(loaded, volume):
    with pytest.raises(InputError, match=r"code\.\w+: \./src was not packed"):
        prepared(loaded(PIPELINE), volume, base=None)

    assert read_run(volume, "r") is None


@pytest.mark.parametrize(
    ("second", "outputs"), [("", 1), ("nodes: 2, ", 2), ("devices: 0, ", 2), ("kind: job, ", 2)]
)
def test_two_once_jobs_share_an_output_only_if_nothing_but_their_names_differs(
    loaded, volume, second, outputs
):
    prepared(
        loaded(f"name: p\njobs: {{a: {{once: true, run: x}}, b: {{{second}once: true, run: x}}}}"), volume
    )

    assert len(read_run(volume, "r").once) == outputs
