"""Installs trainlane's dependencies for another platform, with pip and its settings."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from trainlane.client.image.base import Runtime
from trainlane.configs.errors import WorkError
from trainlane.core.http.urls import without_secrets

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_EXTRAS = ("pai", "trackers")
_MANYLINUX2014 = 17


def requirements() -> list[str]:
    """Return what this installation of trainlane declares, with the extras that steps may use."""
    declared = map(Requirement, metadata.requires("trainlane") or [])
    return sorted({_unmarked(each) for each in declared if _applies(each, _EXTRAS, {})})


def build_wheels(wanted: Sequence[str], folder: Path) -> None:
    """Collect wheels for this machine. Some pure packages have none, and pip builds for no other platform."""
    _pip("wheel", "--wheel-dir", str(folder), *wanted)


def install(wanted: Sequence[str], wheels: Path, runtime: Runtime, architecture: str, folder: Path) -> None:
    machine = MACHINES[architecture]
    tags = [f"manylinux_2_{minor}" for minor in range(runtime.glibc, 4, -1)]
    tags.insert(runtime.glibc - _MANYLINUX2014 + 1, "manylinux2014")
    options = [
        *("--target", str(folder), "--find-links", str(wheels), "--python-version", runtime.version),
        *("--only-binary=:all:", "--implementation=cp", "--no-compile", "--no-user", "--no-warn-conflicts"),
        *(f"--platform={tag}_{machine}" for tag in tags),
    ]
    there = {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": machine,
        "python_version": runtime.version,
        "python_full_version": f"{runtime.version}.0",
    }
    # pip reads each package's conditions as if it were installing for this machine.
    asked: set[str] = set()
    missing = set(wanted)
    while missing - asked:
        asked |= missing
        shutil.rmtree(folder, ignore_errors=True)
        _pip("install", *options, *sorted(asked))
        missing = set(unmet(asked, folder, there))
    shutil.rmtree(folder / "bin", ignore_errors=True)  # its scripts name this machine's Python


def unmet(wanted: set[str], folder: Path, environment: dict[str, str]) -> Iterator[str]:
    """Yield what `wanted` needs in that environment, directly or not, and the folder does not hold."""
    held = {canonicalize_name(each.name): each for each in metadata.distributions(path=[str(folder)])}
    todo, seen = [*wanted], {*wanted}
    while todo:
        need = Requirement(text := todo.pop())
        found = held.get(canonicalize_name(need.name))
        if not (found and need.specifier.contains(found.version, prereleases=True)):
            yield text
            continue
        inner = map(Requirement, found.requires or [])
        new = {_unmarked(each) for each in inner if _applies(each, [*need.extras], environment)} - seen
        todo += new
        seen |= new


def _applies(requirement: Requirement, extras: Sequence[str], environment: dict[str, str]) -> bool:
    marker = requirement.marker
    return not marker or any(marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras))


def _unmarked(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0].strip()


def _pip(*arguments: str) -> None:
    command = [
        sys.executable,
        "-m",
        "pip",
        *arguments,
        "--quiet",
        "--disable-pip-version-check",
        "--no-input",
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = without_secrets(done.stderr.strip())[-1000:]
        raise WorkError(f"pip cannot fetch the dependencies; for a mirror, set PIP_INDEX_URL\n{said}")
