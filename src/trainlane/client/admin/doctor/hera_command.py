"""The check of the `hera` command. Hera installs one too, and the last one written wins."""

import shutil
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.configs.errors import WorkError
from trainlane.core.atomic import write_atomic

OURS = b"trainlane.cli.hera"
TRAINLANE = b"trainlane.cli.main"


def check_hera() -> Iterator[CheckResult]:
    trainlane = _trainlane_script()
    beside = trainlane and trainlane.with_name(f"hera{trainlane.suffix}")
    found = shutil.which("hera")
    if trainlane and beside and not _is_ours(beside):
        problem = "is Hera's own, which has no `submit`" if beside.exists() else "is missing"
        yield CheckResult(
            "failed", f"{beside} {problem}", "trainlane doctor --fix", partial(_restore, trainlane, beside)
        )
    elif found and _is_ours(Path(found)):
        yield CheckResult("ok", f"{found} has `submit`")
    else:
        problem = (
            f"{found} comes first on PATH and has no `submit`" if found else "there is no `hera` on PATH"
        )
        where = f"put {beside.parent} first on PATH" if beside else "install trainlane with pip"
        yield CheckResult("warning", problem, f"{where}, or use `trainlane submit`, which is the same")


def _trainlane_script() -> Path | None:
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    name = "trainlane.exe" if sys.platform == "win32" else "trainlane"
    scripts = (Path(sysconfig.get_path("scripts", scheme), name) for scheme in schemes)
    return next((script for script in scripts if script.is_file()), None)


def _is_ours(script: Path) -> bool:
    try:
        return OURS in script.read_bytes()
    except OSError:
        return False


def _restore(trainlane: Path, hera: Path) -> None:
    """Write the `hera` script anew, from the installer's script for `trainlane`."""
    reinstall = "install trainlane again with `pip install --force-reinstall --no-deps`"
    if sys.platform == "win32":
        raise WorkError(f"on Windows, {reinstall}")
    try:
        write_atomic(hera, trainlane.read_bytes().replace(TRAINLANE, OURS))
        shutil.copymode(trainlane, hera)
    except OSError as error:
        raise WorkError(f"cannot write {hera}: {error.strerror}; {reinstall}") from None
