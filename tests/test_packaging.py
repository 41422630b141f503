"""What people install is what the repository holds, and it runs away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from trainlane.configs.version import VERSION

REPOSITORY = Path(__file__).parents[1]
AT_THE_TOP = sorted(link.name for link in (REPOSITORY / "src/trainlane").iterdir() if link.is_symlink())


def call(*command, cwd=REPOSITORY):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A build writes into its source, and must see nothing that git does not have."""
    folder = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", REPOSITORY, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, clone)  # by way of the sdist
    return folder / f"trainlane-{VERSION}-py3-none-any.whl"


@pytest.fixture(scope="module")
def tracked(clone):
    names = call("git", "ls-files", "src/trainlane", *AT_THE_TOP, cwd=clone).splitlines()
    return {name for name in names if not (clone / name).is_symlink()}


def test_the_wheel_holds_exactly_the_tracked_files(tracked, wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("trainlane/")}

    assert packed == {f"trainlane/{name.removeprefix('src/trainlane/')}" for name in tracked}


def test_the_sdist_holds_each_file_once(tracked, wheel):
    with tarfile.open(wheel.with_name(f"trainlane-{VERSION}.tar.gz")) as sdist:
        packed = {member.name.partition("/")[2] for member in sdist if not member.isdir()}

    assert {name for name in packed if name.startswith(("src/trainlane/", *AT_THE_TOP))} == tracked


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_pipeline(source, clone, wheel, tmp_path):
    """It borrows this environment's dependencies, so that it needs no network."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env/bin/python"
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    call(
        python,
        "-m",
        "pip",
        "install",
        *offline,
        wheel if source == "wheel" else f"git+file://{clone}",
        cwd=tmp_path,
    )

    ran = call(python.with_name("trainlane"), "run", clone / "examples/chain.yaml", "--json", cwd=tmp_path)

    assert json.loads(ran)["status"] == "succeeded"
    assert call(python, "-c", "import trainlane.steps as s; print(s.__file__)", cwd=tmp_path).startswith(
        str(packages)
    )


@pytest.mark.real
def test_the_readmes_install_brings_all_that_it_needs_and_our_hera(clone, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env/bin"
    call(programs / "pip", "install", "--quiet", f"git+file://{clone}", cwd=tmp_path)

    assert "All 2 points succeeded" in call(
        programs / "trainlane", "run", clone / "examples/chain.yaml", cwd=tmp_path
    )
    assert "kind: WorkflowTemplate" in call(programs / "trainlane", "render", "reference", cwd=tmp_path)
    assert "--wait" in call(programs / "hera", "submit", "--help", cwd=tmp_path)
