"""The step hook on Lightning, Hugging Face's Trainer, DeepSpeed, and the oldest PyTorch that it supports."""

import pytest

from tests.frameworks import environments
from tests.support.hooked_trainers import check_harmless, paused_steps, recorded, run
from trainlane.analysis.probe.training import read_trainings


def test_lightning(tmp_path):
    training = recorded(tmp_path, "libraries.py lightning", environments.provide("lightning"))
    assert (paused_steps(training), training.notes) == ([7], [])


def test_the_trainer_with_lora_and_evaluation(tmp_path):
    training = recorded(tmp_path, "libraries.py lora", environments.provide("lightning"))
    facts = training.facts
    assert (paused_steps(training), training.notes) == ([5, 9], [])
    assert (facts.precision, facts.adapter_weights, facts.adapted_layers) == ("bf16", 1024, 2)
    assert facts.config["hidden_size"] == 32


def test_a_model_that_is_saved_with_its_class_loads_without_the_probe(tmp_path):
    assert (
        "torch.Size([4, 1])" in run(tmp_path, "libraries.py pickled", environments.provide("lightning")).log()
    )


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed(tmp_path, stage):
    training = recorded(tmp_path, f"libraries.py zero {stage}", environments.provide("deepspeed"), nodes=2)
    assert (training.facts.weights, training.notes) == (2738, [])


def test_the_oldest_pytorch(tmp_path):
    assert paused_steps(recorded(tmp_path, "loops.py plain", environments.old_pytorch("oldest-pytorch"))) == [
        5,
        9,
    ]


def test_it_is_harmless_on_the_oldest_pytorch(tmp_path):
    ways = ["eager", "compiled", "compiled-function", "compiled-blocks", "reentrant", "non-reentrant"]
    check_harmless(tmp_path, ways, environments.old_pytorch("oldest-pytorch"))


def test_an_older_pytorch_trains_and_gets_a_note(tmp_path):
    job = run(tmp_path, "loops.py gan", environments.old_pytorch("too-old-pytorch"))
    (training,) = read_trainings([job.attempt], apart=False)
    assert (job.log(), training.steps) == ("", [])
    assert "it needs PyTorch 2.1 or later" in training.notes[0]
