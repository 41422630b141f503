"""What `pin-inputs` records about an input, so that another pod can stage exactly that."""

from pydantic import BaseModel, ConfigDict


class Pin(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    """The source as text that holds no credential."""
    revision: str
    """A commit; for a source that has no commits, the digest of its listing."""
    digest: str
    """Names the staged content: the revision together with the filters and `extract`."""
    path: str
    """The staged folder, relative to the volume."""
    files: int | None
    """How many files the source lists. None for git, where only a fetch would show."""
    bytes: int | None
    """Their size. None for git, and for a server that does not say."""
