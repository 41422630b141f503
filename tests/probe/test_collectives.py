"""What the hook takes from PyTorch's flight recorder, and turning that on where it is off."""

import pytest

from tests.support.probed_jobs import PYTHON, ProbedJob
from trainlane.probe.collectives import TIMED, summarize


def entry(number, state="completed", name="nccl:all_reduce", **more):
    return {
        "process_group": ["0", "default_pg"],
        "collective_seq_id": number,
        "profiling_name": name,
        "state": state,
        "time_created_ns": number * 1000,
        **more,
    }


def test_a_rank_that_has_run_far_ahead_still_shows_the_collective_that_is_stuck():
    entries = [entry(number, "completed" if number < 1000 else "scheduled") for number in range(1, 1101)]
    entries.append(entry(1100, "started", "nccl:recv 0<-1", is_p2p=True))

    (group,) = summarize({"entries": entries, "pg_config": {"0": {"ranks": "[0, 1]"}}})

    assert (group["name"], group["ranks"], group["last"]) == ("nccl:0", [0, 1], 1100)
    assert next(each["number"] for each in group["recent"] if not each["done"]) == 1000
    assert [each["name"] for each in group["transfers"]] == ["recv 0<-1"]
    assert [number for number, _, _ in group["timings"]] == list(range(1102 - TIMED, 1000))


def test_two_backends_of_one_group_count_apart():
    groups = summarize({"entries": [entry(9), entry(2, name="gloo:barrier")]})
    assert {group["name"]: group["last"] for group in groups} == {"nccl:0": 9, "gloo:0": 2}


def test_hccls_entries_get_a_name():
    (group,) = summarize({"entries": [entry(31, name="")]}, "hccl")
    assert (group["name"], group["recent"][0]["name"]) == ("hccl:0", "collective")


@pytest.mark.parametrize(
    ("version", "given", "sizes"),
    [
        ("2.6.0+ppu", {}, "2000 None"),
        ("2.6.0", {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, "0 None"),
        ("2.8.0", {}, "None 2000"),
        ("2.16.0", {}, "None None"),
    ],
)
def test_the_recorder_is_turned_on_by_the_name_that_this_release_knows(tmp_path, version, given, sizes):
    script = """
        import os, torch.distributed
        print(os.getenv("TORCH_NCCL_TRACE_BUFFER_SIZE"), os.getenv("TORCH_FR_BUFFER_SIZE"))
    """
    job = ProbedJob(tmp_path, f"{PYTHON} train.py", script)
    (job.work / "torch/distributed").mkdir(parents=True)
    (job.work / "torch/__init__.py").write_text(f"__version__ = {version!r}")
    assert job.run(**given) == (0, f"{sizes}\n")


def test_hccls_recorder_is_left_off(tmp_path):
    script = "import os, torch.distributed, torch_npu; print(os.getenv('TORCH_HCCL_TRACE_BUFFER_SIZE'))"
    job = ProbedJob(tmp_path, f"{PYTHON} train.py", script)
    for package in ("torch/distributed", "torch_npu"):
        (job.work / package).mkdir(parents=True)
    assert job.run() == (0, "None\n")
