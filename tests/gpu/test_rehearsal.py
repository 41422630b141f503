"""`make test-gpu` on the CPU, with gloo and a stand-in for nvidia-smi."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.rig.layout import TORCH
from tests.gpu.checks import CHECKS
from tests.support.probed_jobs import nvidia_csv, printing, stand_in


def rehearse(folder, *arguments, python=TORCH / "bin/python", **device):
    path = stand_in(folder / "tools", "nvidia-smi", printing(nvidia_csv(device, device)))
    return subprocess.run(
        [sys.executable, "-m", "tests.gpu", "--python", python, "--folder", folder, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )


@pytest.mark.real
def test_every_check_passes_and_no_line_claims_a_gpu(tmp_path):
    done = rehearse(tmp_path, "--on-cpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" | rehearsed | 2 x CPU, PyTorch 2.") == len(CHECKS)


@pytest.mark.real
@pytest.mark.slow
def test_a_check_that_fails_has_its_line_and_fails_the_command(tmp_path):
    done = rehearse(tmp_path, "--on-cpu", "samples", "recorder", busy=0)
    assert "| The device samples | FAILED |" in done.stdout
    assert (done.returncode, done.stderr.splitlines()[-1][:20]) == (1, "1 of 2 checks failed")


@pytest.mark.real
def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    done = rehearse(tmp_path)
    assert (done.returncode, done.stdout, done.stderr[:15]) == (1, "", "there is no GPU")


def test_without_pytorch_it_says_so_and_fails(tmp_path):
    stand_in(tmp_path, "python", f'exec {sys.executable} -I -S "$@"')
    done = rehearse(tmp_path, python=tmp_path / "python")
    assert done.returncode == 1
    assert "cannot use PyTorch (ModuleNotFoundError" in done.stderr
