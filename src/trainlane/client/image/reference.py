"""An image's name, as Docker reads it."""

import re
from dataclasses import dataclass

from trainlane.configs.errors import InputError
from trainlane.core.http.urls import without_secrets

DOCKER_HUB = "docker.io"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    r"(?P<http>http://)?(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|[\w.-]+:\d{1,5})/)?"
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    host: str | None
    """None if the name has none, which Docker takes for Docker Hub."""
    repository: str
    tag: str | None = None
    digest: str | None = None
    plain_http: bool = False
    """The name began with `http://`."""

    @classmethod
    def parse(cls, name: str) -> "Reference":
        if not (found := _NAME.fullmatch(name.removeprefix("https://"))):
            shown = without_secrets(name if "://" in name else f"https://{name}").removeprefix("https://")
            raise InputError(
                f"{shown!r} is not an image's name; write REGISTRY/REPOSITORY[:TAG], in lower case"
            )
        return cls(found["host"], found["repository"], found["tag"], found["digest"], bool(found["http"]))

    def __str__(self) -> str:
        name = f"{self.host}/{self.repository}" if self.host else self.repository
        return name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")
