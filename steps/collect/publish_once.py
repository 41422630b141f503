"""Publishing a `once` job's output, which later points and runs use in place of running it."""

import errno
import os
import shutil
from pathlib import Path

from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import JOB_FOLDERS, RESULT_FILE, STEPS_FILE
from trainlane.core.records.once_output import DRAFT, FILES_FILE
from trainlane.core.records.results import JobResult
from trainlane.steps.staging.once_files import list_files


def publish(result: JobResult, folder: Path, target: Path) -> None:
    """Move a `once` job's output to `target`, by way of a draft folder.

    The draft's result is written first, so that a step that dies here is finished by the next.
    """
    draft = folder / DRAFT
    draft.mkdir(exist_ok=True)
    if (folder / STEPS_FILE).exists():
        shutil.copyfile(folder / STEPS_FILE, draft / STEPS_FILE)
    result.save(draft / RESULT_FILE)
    finish_publishing(folder, target)


def finish_publishing(folder: Path, target: Path) -> None:
    """Publish the draft, if there is one, and link the job's folder to the published output.

    Of two publishers the first wins.
    """
    draft = folder / DRAFT
    if fresh(draft / RESULT_FILE).exists():
        for name in JOB_FOLDERS:
            if (folder / name).is_dir() and not (draft / name).exists():
                (folder / name).rename(draft / name)
            (draft / name).mkdir(exist_ok=True)
        list_files(draft / "output").save(draft / FILES_FILE)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.rename(target)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            shutil.rmtree(draft, ignore_errors=True)
    for name in JOB_FOLDERS:
        if (target / name).is_dir() and not os.path.lexists(folder / name):
            (folder / name).symlink_to(os.path.relpath(target / name, folder))
