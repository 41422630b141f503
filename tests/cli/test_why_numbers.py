"""`--explain` on chips whose numbers differ, from the command line to the report, with real PyTorch."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.hooked_trainers import VARIABLES, command
from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.planted_faults import EAGER, LLAMA_MODULE, fault

pytestmark = [pytest.mark.real, pytest.mark.slow]


def test_it_names_the_module_the_first_nan_and_the_variable():
    cases = {
        "chip-a": {},
        "chip-b": EAGER | fault(LLAMA_MODULE, 0.01),
        "chip-c": fault(LLAMA_MODULE, "nan", "element", step=4),
    }
    for name, case in cases.items():
        env = {"CASE": json.dumps({"steps": 40, **case}), "ALGO": name}
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "extend": "cpu", "env": env}))
    job = {"run": f"cd $OUTPUT_DIR; NCCL_ALGO=$ALGO {command('faults.py')}", "env": VARIABLES}
    sweep = {"grid": {"accelerator": [f"./{name}.yaml" for name in cases]}}
    Path("p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": job}, "sweep": sweep}))
    result = json.loads(trainlane("run", "p.yaml", "--explain", "--json", status=1).stdout)
    a, b, c = (point["jobs"]["train"] for point in result["points"])
    numbers = b["explanation"]["numbers"]
    assert (numbers["verdict"], numbers["module"], numbers["error"]) == ("forward", LLAMA_MODULE, 0.01)
    assert {"name": "NCCL_ALGO", "baseline": "chip-a", "value": "chip-b"} in b["explanation"]["setup"]
    assert (a["explanation"]["first_nonfinite"], b["explanation"]["first_nonfinite"]) == (None, None)
    assert (c["cause"], c["explanation"]["numbers"]["verdict"]) == ("nan-loss", "same")
    said = trainlane("explain", "latest").stdout
    assert f"chip-b part from those of chip-a in the forward pass at `{LLAMA_MODULE}`, by 1%." in said
    assert f"of chip-c is at step 4 on rank 0, in the forward pass of `{LLAMA_MODULE}`" in said
    assert "Relative error by module" in Path(result["folder"], "report.html").read_text()
