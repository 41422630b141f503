import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, finish, log, nights
from trainlane.analysis.compare import compare
from trainlane.core.records.contracts import JobInput


def compared(volume, a, b):
    return compare(finish(volume, a, "a"), finish(volume, b, "b", 1))


def repeats(*speeds):
    return [Trained([log(speed)]) for speed in speeds]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ((995, 1000, 1005), (945, 950, 955), "worse"),
        ((995, 1000, 1005), (1045, 1050, 1055), "better"),
        ((950, 1000, 1050), (900, 950, 1000), "within-noise"),
        ((1000, 1000, 1000), (990, 990, 990), "within-noise"),
    ],
)
def test_a_change_is_judged_against_the_repeats(tmp_path, a, b, verdict):
    (pair,) = compared(tmp_path, repeats(*a), repeats(*b)).pairs
    speed = pair.metrics["tokens_per_s"]
    assert (speed.verdict, speed.noise_from) == (verdict, "repeats")
    assert speed.change == pytest.approx(b[1] / a[1] - 1)
    assert pair.metrics["step_time_s"].verdict == verdict


def test_the_noise_of_repeats_is_a_t_interval(tmp_path):
    (pair,) = compared(tmp_path, repeats(950, 1000, 1050), repeats(950, 1000, 1050)).pairs
    assert pair.metrics["tokens_per_s"].noise == pytest.approx(2.776 * 0.05 * (2 / 3) ** 0.5, rel=0.01)


def test_without_repeats_the_history_gives_the_noise(tmp_path):
    a = nights(tmp_path, [950, 1050, 1000, 960, 1040, 1000, 1000])
    speed = compare(a, nights(tmp_path, [940], 7)).pairs[0].metrics["tokens_per_s"]
    assert (speed.verdict, speed.noise_from) == ("within-noise", "history")


def test_without_either_the_steps_give_it_for_speeds_alone(tmp_path):
    runs = ([Trained([log(speed, 40, loss=loss, jitter=0.02)])] for speed, loss in ((1000, 2), (900, 2.1)))
    metrics = compared(tmp_path, *runs).pairs[0].metrics
    assert (metrics["tokens_per_s"].verdict, metrics["tokens_per_s"].noise_from) == ("worse", "steps")
    assert metrics["loss"].verdict == "noise-unknown"


@pytest.mark.parametrize(("speed", "verdict"), [(510, "worse"), (880, "worse"), (920, "noise-unknown")])
def test_a_clear_drop_is_worse_though_the_noise_is_unknown(tmp_path, speed, verdict):
    runs = ([Trained(result={"metrics": {"tokens_per_s": each}})] for each in (1000, speed))
    change = compared(tmp_path, *runs).pairs[0].metrics["tokens_per_s"]
    assert (change.verdict, change.noise) == (verdict, None)


def test_what_b_no_longer_measures_is_missing(tmp_path):
    comparison = compared(tmp_path, [Trained()], [Trained(['{"step": 1, "loss": 2}\n'])])
    assert comparison.missing == ["train: b has no tokens_per_s_per_device"]


def test_other_inputs_and_images_are_warned_of(tmp_path):
    def using(revision, digest):
        data = JobInput(path="d", source="oss://b/d", revision=revision)
        return [Trained(job={"image": "torch:2"}, image_digest=digest, request={"inputs": {"DATA": data}})]

    assert compared(tmp_path / "same", using("1", "sha256:a"), using("1", "sha256:a")).warnings == []
    assert compared(tmp_path, using("1", "sha256:a"), using("2", "sha256:b")).warnings == [
        "the input DATA differs: oss://b/d @ 1 → oss://b/d @ 2",
        "the image torch:2 has other content: sha256:a → sha256:b",
    ]


def test_points_pair_up_across_accelerators(tmp_path):
    def sweep(accelerator, *sizes):
        return [Trained(job={"accelerator": accelerator}, params={"MBS": size}) for size in sizes]

    comparison = compared(tmp_path, sweep("h100", "1", "2", "4"), sweep("ppu", "2", "1"))
    assert [(pair.name, pair.differences) for pair in comparison.pairs] == [
        ("MBS=1", ["accelerator h100 → ppu"]),
        ("MBS=2", ["accelerator h100 → ppu"]),
    ]
    assert comparison.only_in_a == ["MBS=4"]


def test_unrelated_leftovers_of_two_sweeps_are_not_paired(tmp_path):
    a, b = ([Trained(params={"MBS": size}) for size in sizes] for sizes in ("12", "18"))
    comparison = compared(tmp_path, a, b)
    assert (len(comparison.pairs), comparison.only_in_a, comparison.only_in_b) == (1, ["MBS=2"], ["MBS=8"])


def test_two_single_runs_pair_up_whatever_was_changed(tmp_path):
    (pair,) = compared(tmp_path, [Trained(params={"MBS": "1"})], [Trained(params={"MBS": "2"})]).pairs
    assert pair.differences == ["MBS 1 → 2"]


def test_training_that_broke_off_is_not_compared(tmp_path):
    comparison = compared(tmp_path, [Trained()], [Trained([log()], "failed", OUT_OF_MEMORY)])
    assert (comparison.pairs, comparison.only_in_a) == ([], ["train"])
