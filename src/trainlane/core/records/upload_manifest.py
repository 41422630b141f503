"""`trainlane-upload.json`, which an upload keeps at its address."""

from trainlane.core.records.contracts import Record, Stored


class UploadOwner(Record):
    pipeline: str
    job: str

    def __str__(self) -> str:
        return f"the job {self.job} of the pipeline {self.pipeline}"


class UploadedFile(Record):
    path: str
    size: int | None = None
    sha256: str | None = None
    """Like the size, it is known once the upload is complete."""


class UploadManifest(Stored):
    repair = "empty the address, or upload to another"

    run: str
    owner: UploadOwner
    complete: bool
    files: list[UploadedFile]
    """Until it is complete: those of the upload that it replaces too."""
