"""Where the numbers part under ZeRO-3, Lightning and the Trainer, and on the oldest PyTorch."""

import pytest

from tests.frameworks import environments
from tests.support.hooked_trainers import check_explained
from tests.support.planted_faults import LLAMA_MODULE, MODULES, Cases, fault, under


def test_zero_3(tmp_path):
    cases = {name: case for each in MODULES for name, case in under("zero3", each).items()}
    cases["weight"] = {"wrapper": "zero3", "other_weight": f"{LLAMA_MODULE}.weight"}
    cases["nan"] = {"wrapper": "zero3", "steps": 3, **fault(LLAMA_MODULE, "nan", "element", step=2, rank=1)}
    found = Cases(tmp_path, cases, environments.provide("deepspeed"), nodes=2)
    for architecture in MODULES:
        found.check("zero3", architecture)
    assert found.blamed("weight", "llama-zero3") == ("weights", LLAMA_MODULE)
    assert found.nonfinite("nan") == (2, 1, LLAMA_MODULE, "forward")


@pytest.mark.parametrize("trainer", ["lightning", "lora"])
def test_a_trainer(tmp_path, monkeypatch, trainer):
    check_explained(tmp_path, monkeypatch, f"libraries.py {trainer}", environments.provide("lightning"))


def test_the_oldest_pytorch(tmp_path, monkeypatch):
    check_explained(tmp_path, monkeypatch, "loops.py plain", environments.old_pytorch("oldest-pytorch"))
