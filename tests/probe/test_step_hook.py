"""The step hook on real PyTorch trainers that print nothing. tests/frameworks has more."""

import pytest

from tests.support.hooked_trainers import check_harmless, paused_steps, recorded, run
from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.analysis.probe.training import read_trainings

pytestmark = pytest.mark.real
slow = pytest.mark.slow


@pytest.mark.parametrize("trainer", ["plain", pytest.param("compiled", marks=slow)])
def test_a_loop_with_accumulation_and_evaluation(tmp_path, trainer):
    training = recorded(tmp_path, f"loops.py {trainer}")
    assert paused_steps(training) == [5, 9]
    assert (training.facts.steps_before, training.facts.trained_weights, training.notes) == (0, 2738, [])
    assert training.facts.precision == ("fp32" if trainer == "plain" else None)


@pytest.mark.parametrize("optimizer", ["", pytest.param("fused", marks=slow)])
def test_a_loss_scale_is_taken_out_and_its_skipped_steps_count(tmp_path, optimizer):
    training = recorded(tmp_path, f"loops.py fp16 {optimizer}")
    assert training.columns["skipped"][0] == 1 - training.columns["skipped"][-1] == 1
    assert training.facts.precision == "fp16"


@slow
def test_a_loss_whose_scale_is_unknown_is_absent(tmp_path):
    (note,) = recorded(tmp_path, "loops.py own_loss_scale").notes
    assert "no loss: it is scaled" in note


def test_a_gan_has_steps_and_no_one_loss(tmp_path):
    loss, counts = recorded(tmp_path, "loops.py gan").notes
    assert "no loss: each of several optimizers has its own" in loss
    assert "no samples or tokens" in counts


@slow
def test_two_trainings_follow_each_other(tmp_path):
    training = recorded(tmp_path, "loops.py two_trainings")
    assert (training.later, paused_steps(training)) == ({5: 0}, [2, 1, 5, 9])


@slow
def test_packed_samples_have_no_padding_and_an_evaluations_gradients_are_no_loss(tmp_path):
    (training,) = read_trainings([run(tmp_path, "loops.py packed").attempt], apart=False)
    assert training.columns["unpadded"] == [32] * 4
    assert [loss is None for loss in training.columns["loss"]] == [False, False, True, False]
    assert "samples" not in training.columns


def test_skipped_batches_and_discarded_gradients(tmp_path):
    attempt = run(tmp_path, "loops.py unusual").attempt
    facts = [file.facts() for file in rank_files(node_folders(attempt).values())]
    idle = [(12, True), (12, False), (0, False), (12, False), *[(0, False)] * 3]
    assert [(each.idle_passes, each.is_stuck) for each in facts] == idle
    (training,) = read_trainings([attempt], apart=False)
    assert training.idle.is_stuck
    sam, drops, vector = [False] * 4, [True, True, False, True], [False] * 4
    assert [loss is not None for loss in training.columns["loss"][16:]] == sam + drops + vector
    assert training.columns["samples"][16:] == [*[None] * 4, 8, 8, 16, 8, *[8] * 4]
    for words in ("zero_grad between", "not called on one number"):
        assert any(words in note for note in training.notes)


@slow
def test_the_stages_of_a_pipeline_add_up(tmp_path):
    """The first step has one more forward pass, to find the shapes."""
    (note,) = recorded(tmp_path, "loops.py pipeline_parallel", nodes=2, uncounted=1).notes
    assert "cannot tell the batch in 1 of" in note


@pytest.mark.parametrize("trainer", ["fsdp2", pytest.param("ddp", marks=slow)])
def test_ranks_add_up(tmp_path, trainer):
    assert recorded(tmp_path, f"loops.py {trainer}", nodes=2).notes == []


@slow
def test_ranks_that_share_a_batch_count_it_once(tmp_path):
    (note,) = recorded(tmp_path, "loops.py tensor_parallel", nodes=2, shared=True).notes
    assert "2 ranks share 1 of each step's batches" in note


def test_an_error_turns_it_off_and_the_job_goes_on(tmp_path):
    job = run(tmp_path, "loops.py hostile")
    (training,) = read_trainings([job.attempt], apart=False)
    assert (job.log(), training.steps) == ("", [])
    assert "it failed with LookupError('private')" in training.notes[0]


@pytest.mark.parametrize(
    "ways",
    [
        ["eager", "compiled", "reentrant", "non-reentrant", "selective"],
        pytest.param(
            [
                "exported",
                *(f"compiled-{it}" for it in ("function", "blocks", "in-place", "step", "checkpoints")),
            ],
            marks=slow,
        ),
    ],
    ids=["usual", "other compilations"],
)
def test_losses_weights_compilations_and_output_are_the_same_without_it(tmp_path, ways):
    job = check_harmless(tmp_path, ways)
    files = rank_files(node_folders(job.attempt).values())
    unseen = (0, "no update was seen after backward passes, as with a compiled optimizer")
    assert [(file.count(), file.facts().off) for file in files] == [
        unseen if way == "compiled-step" else (4, None) for way in ways
    ]
