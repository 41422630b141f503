"""Recording many cases of tests/probe/trainers/faults.py in one job, and judging them in pairs."""

import json

from tests.cluster.rig.layout import TORCH
from tests.support.hooked_trainers import run
from trainlane.analysis.explain.numbers import judge_numbers
from trainlane.analysis.explain.rank_files import first_nonfinite, read_layers, unwatched_notes

LLAMA_MODULE = "model.layers.2.mlp.down_proj"
MODULES = {
    "llama": LLAMA_MODULE,
    "mixtral": "model.layers.2.mlp.experts",
    "resnet": "resnet.encoder.stages.1.layers.1.layer.1.convolution",
}
EAGER = {"config": {"attn_implementation": "eager", "experts_implementation": "eager"}}
OTHER_KERNELS = {"llama": EAGER, "mixtral": EAGER, "resnet": {"unfold": True}}
BF16 = {"autocast": "bfloat16"}


def fault(module, size, change="times", **when):
    return {"fault": {"module": module, "change": change, "size": size, **when}}


def under(wrapper, architecture):
    """Return a sound case, the same with no --explain, and a fault of 1% in each direction."""
    sound, module = {"architecture": architecture, "wrapper": wrapper}, MODULES[architecture]
    variants = {
        "": {},
        "-ordinary": {"ordinary": True},
        "-forward": fault(module, 0.01),
        "-backward": fault(module, 0.01, backward=True),
    }
    return {f"{architecture}-{wrapper}{name}": sound | own for name, own in variants.items()}


class Cases:
    def __init__(self, folder, cases, environment=TORCH, nodes=1):
        (folder / "cases.json").write_text(json.dumps(cases))
        job = run(folder, f"faults.py {folder}/cases.json", environment, nodes=nodes)
        self.folder = job.work / "cases"
        assert [note for name in cases for note in unwatched_notes(self.folder / name)] == []

    def numbers(self, name, baseline):
        return judge_numbers(*(read_layers(self.folder / each).ranks for each in (name, baseline)))

    def blamed(self, name, baseline):
        found = self.numbers(name, baseline)
        return found.verdict, found.module

    def nonfinite(self, name):
        found = first_nonfinite(self.folder / name, 12)
        return found and (found.step, found.rank, found.module, found.cause)

    def losses(self, name):
        return [path.read_text() for path in sorted((self.folder / name).glob("losses-*"))]

    def check(self, wrapper, architecture):
        """Check the cases that `under` gives."""
        name = f"{architecture}-{wrapper}"
        for direction in ("forward", "backward"):
            found = self.numbers(f"{name}-{direction}", name)
            assert (found.verdict, found.module, found.error) == (direction, MODULES[architecture], 0.01)
        assert self.blamed(name, name) == ("same", None)
        assert self.losses(name) == self.losses(f"{name}-ordinary") != []
        assert not list((self.folder / f"{name}-ordinary/explain").iterdir())
