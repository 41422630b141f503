"""One cached virtual environment for each framework: python -m tests.frameworks.environments [NAME...]

Their limits on `transformers` conflict, so they cannot share one. Packages that the test cluster's
PyTorch folder has in the same version are linked from there, which saves gigabytes of download and disk.
"""

import importlib.metadata
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from tests.cluster.rig import install
from tests.cluster.rig.layout import RIG, TORCH, call, locked

FOLDER = RIG / "frameworks"
REQUIREMENTS = {
    "trl": ["trl==1.20.0"],
    "swift": ["ms-swift==4.6.0", "torch==2.11.0"],  # it needs torch.jit.script
    "llamafactory": ["llamafactory==0.9.5"],
    "deepspeed": ["deepspeed==0.20.3", "transformers"],
    "lightning": ["lightning", "peft", "cloudpickle"],
    "paddle": ["paddlepaddle==3.3.1", "paddleformers==1.2.0", "pip"],
    "lm-eval": ["lm_eval[hf]==0.4.13"],
    "ray": ["ray==2.61.0", "torch", "transformers"],
    "torchtitan": ["torchtitan==0.4.0", "torch"],
    "verl": ["hydra-core"],
    "vllm": [],
}
# The oldest that the step hook supports, and the oldest that conda-forge has for the probe's oldest Python.
OLD_PYTORCH = {"oldest-pytorch": "pytorch=2.1.0=cpu_generic*", "too-old-pytorch": "pytorch=1.6.0=cpu*"}
# Only their source is read, since they need a GPU to run.
WITHOUT_DEPENDENCIES = {"verl": ["verl==0.9.1"], "vllm": ["vllm==0.35.0"]}
# DeepSpeed would compile this operator at each first start, and the job image has no compiler.
BUILD_VARIABLES = {"deepspeed": {"DS_BUILD_SHM_COMM": "1", "DS_ACCELERATOR": "cpu"}}


def provide(name: str) -> Path:
    """Return the framework's environment, which is installed first if need be."""
    description = [*REQUIREMENTS[name], *WITHOUT_DEPENDENCIES.get(name, ()), *BUILD_VARIABLES.get(name, ())]
    install.once(f"framework-{name}", description, partial(_install, name))
    return FOLDER / name


def old_pytorch(name: str) -> Path:
    packages = ["python=3.8", OLD_PYTORCH[name]]
    install.once(name, packages, partial(install.conda_environment, FOLDER / name, *packages))
    return FOLDER / name


def pdsh_archive() -> Path:
    """Return a tar file of Debian's pdsh, by which DeepSpeed reaches the hosts of a host file."""
    archive, packages = FOLDER / "pdsh.tar", ["pdsh", "libgenders0"]

    def download() -> None:
        with locked("apt"), tempfile.TemporaryDirectory() as scratch:
            call("apt-get", "download", *packages, cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                call("dpkg-deb", "--extract", package, Path(scratch, "root"))
            call("tar", "--create", "--file", archive, "--directory", Path(scratch, "root"), "usr")

    install.once("pdsh", packages, download)
    return archive


def tiny_model() -> Path:
    folder, script = FOLDER / "tiny-model", Path(__file__).with_name("tiny_model.py")
    install.once("tiny-model", script.read_text(), partial(call, TORCH / "bin/python", script, folder))
    return folder


def _install(name: str) -> None:
    folder = FOLDER / name
    target, pins = ["--python", folder / "bin/python"], folder / "requirements.txt"
    shutil.rmtree(folder, ignore_errors=True)
    call("/usr/bin/python3", "-m", "venv", "--without-pip", folder)  # the job image has the same Python
    at_hand = _uv("freeze", "--python", TORCH / "bin/python").split()
    pins.write_text("\n".join(at_hand))  # uv keeps the versions in its output file, where it can
    _uv(
        "compile",
        "-",
        *target,
        "--no-header",
        "--no-annotate",
        "-o",
        pins,
        input="\n".join(REQUIREMENTS[name]),
    )
    wanted = set(pins.read_text().split())
    _link(wanted.intersection(at_hand), folder)
    built = {REQUIREMENTS[name][0]} if name in BUILD_VARIABLES else set()
    if downloaded := wanted.difference(at_hand, built):
        _uv("install", *target, "--no-deps", *downloaded)
    if sources := WITHOUT_DEPENDENCIES.get(name):
        _uv("install", *target, "--no-deps", *sources)
    if built:
        path = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        env = os.environ | path | BUILD_VARIABLES[name]
        _uv("install", *target, "--no-deps", "--no-build-isolation", "--no-cache", *built, env=env)


def _uv(*arguments: object, **options) -> str:
    return call(
        TORCH / "bin/uv", "pip", *arguments, "--system-certs", "--cache-dir", RIG / "uv-cache", **options
    )


def _link(pins: set[str], folder: Path) -> None:
    """Hard-link these packages from the PyTorch folder, and copy their programs."""
    source, target = (next(root.glob("lib/*/site-packages")) for root in (TORCH, folder))
    files = [
        file
        for package in importlib.metadata.distributions(path=[str(source)])
        if f"{canonicalize_name(package.name)}=={package.version}" in pins
        for file in package.files
    ]
    if names := {file.parts[0] for file in files} - {"..", "__pycache__"}:
        call("cp", "--archive", "--link", "--force", *names, target, cwd=source)
    for name in [file.name for file in files if file.parts[0] == ".." and file.parent.name == "bin"]:
        program = Path(shutil.copy(TORCH / "bin" / name, folder / "bin"))
        program.write_bytes(program.read_bytes().replace(bytes(TORCH), bytes(folder), 1))  # in its first line


if __name__ == "__main__":
    os.umask(0o022)  # the test cluster's user reads what is installed here
    for framework in sys.argv[1:] or REQUIREMENTS:
        provide(framework)
    for old in () if sys.argv[1:] else OLD_PYTORCH:
        old_pytorch(old)
    pdsh_archive()
    tiny_model()
