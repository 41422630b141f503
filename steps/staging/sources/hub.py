"""What the model hubs have in common: `SCHEME://[datasets/]OWNER/NAME[@REVISION]`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError
from trainlane.core.http.tokens import is_local, may_receive, withheld
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Source

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

REPOSITORY = re.compile(r"(?:(?P<type>models|datasets)/(?=.+/))?(?P<name>\w[\w.-]*(?:/\w[\w.-]*)?)")


class Hub(Source):
    has_commits = True
    token_variable: str
    hosts: tuple[str, ...]
    """The hub's own, for which its token is."""
    _endpoint: str
    _token_advice = ""

    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        scheme, _, rest = str(spec.source).partition("://")
        named = REPOSITORY.fullmatch(self._take_revision(rest).strip("/"))
        if not named:
            raise InputError(
                f"{spec.source} names no repository; write {scheme}://OWNER/NAME, "
                "and choose files or folders in it with `include`"
            )
        self._repository = named["name"]
        self._type = named["type"] or ("datasets" if kind == "datasets" else "models")
        self._scheme = scheme
        self.label = f"{scheme}://{named[0]}"

    def _if_for_endpoint(self, token: str) -> str:
        """Return the token, unless the endpoint is someone else's mirror."""
        endpoint, variable = self._endpoint, self.token_variable
        if not token or is_local(endpoint) or may_receive(endpoint, variable, self.hosts):
            return token
        self._token_advice = f". {withheld(endpoint, variable)}"
        return ""

    def _not_found(self) -> str:
        other = "models" if self._type == "datasets" else "datasets"
        return (
            f"no such {self._type[:-1]}, or it is private. Check the name, set {self.token_variable} to a "
            f"token that may read it, or write {self._scheme}://{other}/{self._repository} if it is a "
            f"{other[:-1]}{self._token_advice}"
        )

    def _unknown_revision(self) -> str:
        return f"there is no revision {self.revision!r}; give one of its branches, tags or commits"
