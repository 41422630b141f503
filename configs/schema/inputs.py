"""A model, dataset or code folder that is staged on the volume before any job starts."""

import difflib
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, GetJsonSchemaHandler, ValidationInfo, field_validator, model_validator

from trainlane.configs.schema.fields import (
    PLACEHOLDER,
    Strict,
    Text,
    Texts,
    check_text,
    listed,
    matching,
    refuse_credentials,
)

Section = Literal["models", "datasets", "code"]
SECTIONS: tuple[Section, ...] = get_args(Section)
MAX_SHARDS = 64
_URL_SCHEMES = ("https://", "http://")
_SCHEMES = ("modelscope://", "hf://", "oss://", "s3://", *_URL_SCHEMES, "git+", "volume://", "run://")
RUN_SOURCE = re.compile(
    r"run://(?P<run>\w[\w.-]*)/(?:(?P<point>[a-z0-9-]+)/)??(?P<job>[a-z0-9-]+)/(?P<folder>output|checkpoints)"
    r"(?:/(?P<inside>[^/].*?))?/?"
)


def is_shared_by_clusters(source: str | list[str]) -> bool:
    """Return whether all clusters fetch the source from one place: it is neither packed nor on a volume."""
    return not is_local(source) and not str(source).startswith(("volume://", "run://"))


def is_local(source: str | list[str]) -> bool:
    return isinstance(source, str) and (source in (".", "..") or source.startswith(("./", "../", "/", "~/")))


class Input(Strict):
    """Where the files come from, and which of them. The source alone is enough."""

    source: str | list[str]
    """`modelscope://`, `hf://`, `oss://`, `s3://`, `https://` (or a list), `git+URL@REF`, `./folder`, `volume://`,
    or `run://RUN/JOB/output` for what an earlier run made."""
    revision: Text | None = None
    """A branch, tag or commit. Each run pins it to a commit."""
    include: Texts = Field(default_factory=list)
    """Globs of the files to take; all, if empty."""
    exclude: Texts = Field(default_factory=list)
    """Globs of the files to leave out."""
    sha256: Annotated[Text, matching(r"[0-9a-fA-F]{64}", "is not 64 hexadecimal digits")] | None = None
    """The SHA-256 that the file at a plain URL must have."""
    extract: bool = False
    """Unpack a tar or zip archive."""
    shards: int = Field(default=1, ge=1, le=MAX_SHARDS)
    """How many of Argo's pods fetch it at once, each a share of the files. For hubs, buckets and URLs."""
    mount: Annotated[str, matching(r"/.+", "is not an absolute path")] | None = None
    """Also mount it here, for images that expect a fixed path."""
    writable: bool = False
    """Give each job a private copy that it may change."""

    def content(self) -> dict[str, Any]:
        """Return the keys that decide which files are staged, without those on how they come or are seen."""
        return self.model_dump(exclude={"shards", "mount", "writable"})

    @field_validator("shards")
    @classmethod
    def _check_shards(cls, shards: int, info: ValidationInfo) -> int:
        source = info.data.get("source", "")
        if shards > 1 and (is_local(source) or str(source).startswith(("git+", "volume://", "run://"))):
            raise ValueError(
                "is for a hub, a bucket or a list of URLs, where pods can share the files; remove it"
            )
        return shards

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return long_form(value)

    @field_validator("source", mode="before")
    @classmethod
    def _check_source(cls, source: Any) -> Any:
        if isinstance(source, str):
            _check_one_source(source)
        elif isinstance(source, list) and source and all(str(url).startswith(_URL_SCHEMES) for url in source):
            for url in source:
                _check_one_source(url)
        else:
            raise ValueError("must be one source, or a list of https:// addresses")
        return source

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> Any:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema)["type"] = ["object", "string", "array"]
        return schema


def is_run_output(source: str | list[str]) -> bool:
    return isinstance(source, str) and source.startswith("run://")


def is_one_url(source: str | list[str]) -> bool:
    first, *others = listed(source)
    return not others and bool(first.startswith(_URL_SCHEMES) or PLACEHOLDER.search(first))


def long_form(value: Any) -> Any:
    return value if isinstance(value, dict | Input) or value is None else {"source": value}


def _check_one_source(source: str) -> None:
    refuse_credentials(check_text(source))
    if is_local(source) or PLACEHOLDER.search(source):
        return
    if source.startswith("run://") and (not RUN_SOURCE.fullmatch(source) or ".." in source.split("/")):
        raise ValueError(
            f"{source!r} is not run://RUN/JOB/output or run://RUN/JOB/checkpoints, where RUN is a run's or a "
            "pipeline's name"
        )
    if source.startswith(_SCHEMES):
        if not source.partition("://")[2].strip("/"):
            raise ValueError(f"{source!r} names nothing after its scheme; write it like hf://OWNER/NAME")
        return
    scheme, separator, _ = source.partition("://")
    if "\\" in source:
        advice = "write a folder with forward slashes, as in ./src"
    elif source.startswith("git@"):
        advice = f"write git+ssh://{source.replace(':', '/', 1)}"
    elif not separator:
        advice = f"write ./{source} for a folder, or hf://{source} or modelscope://{source} for a hub"
    elif close := difflib.get_close_matches(f"{scheme.lower()}://", _SCHEMES, 1):
        advice = f"did you mean {close[0]}?"
    else:
        advice = f"a source starts with ./ or one of {', '.join(_SCHEMES)}"
    raise ValueError(f"{source!r} is not a source; {advice}")
