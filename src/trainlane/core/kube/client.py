"""A thin Kubernetes client: dicts in, dicts out."""

import builtins
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal

import httpx2 as httpx
from lightkube import ConfigError

from trainlane.configs.errors import TransientError
from trainlane.core.http.settings import api_client
from trainlane.core.kube.config import find_connection
from trainlane.core.kube.errors import (
    AlreadyExistsError,
    ForbiddenError,
    KubeError,
    NotFoundError,
    check,
)
from trainlane.core.kube.objects import Object, dig

if TYPE_CHECKING:
    from httpx2.websockets import WebSocketSession

__all__ = [
    "AlreadyExistsError",
    "ForbiddenError",
    "Kube",
    "KubeError",
    "NotFoundError",
    "Object",
    "dig",
]

_WRITING = {"fieldValidation": "Strict", "fieldManager": "trainlane"}
_PAGE = 500


class Kube:
    """A connection to the API server.

    Wherever `namespace` is None, the resource is cluster-scoped, or a list covers every namespace.
    """

    def __init__(self, timeout_s: float = 15, *, context: str | None = None) -> None:
        connection = find_connection(context)
        self.namespace, self.server = connection.namespace, connection.server
        self._timeout_s = timeout_s
        self._http = api_client(
            self.server,
            base_url=self.server,
            verify=connection.verify,
            auth=connection.auth,
            headers=connection.headers,
            timeout=timeout_s,
            proxy_url=connection.proxy,
            # In a pod, the proxy of the cluster's `env` is for downloads, not for the API server.
            direct=connection.in_pod,
        )

    def get(self, api_version: str, plural: str, name: str, namespace: str | None = None) -> Object | None:
        try:
            return self._call("GET", _path(api_version, plural, namespace, name))
        except NotFoundError:
            return None

    def list(
        self,
        api_version: str,
        plural: str,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> builtins.list[Object]:
        """Return every matching object.

        Selectors are written as for kubectl. Raises NotFoundError if the kind is not served.
        """
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE}
        items: builtins.list[Object] = []
        while True:
            page = self._call("GET", _path(api_version, plural, namespace), query)
            items += page.get("items") or []
            query["continue"] = page.get("metadata", {}).get("continue")
            if not query["continue"]:
                return items

    def has_any(self, api_version: str, plural: str, namespace: str, *, labels: str, fields: str) -> bool:
        """Return whether an object matches, without fetching all that do."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": 1}
        return bool(self._call("GET", _path(api_version, plural, namespace), query).get("items"))

    def create(
        self, plural: str, body: Mapping[str, Any], namespace: str | None = None, *, dry_run: bool = False
    ) -> Object:
        """Create an object, and return it as stored.

        An unknown field is an error. The namespace defaults to the body's.
        """
        path = _path(body["apiVersion"], plural, namespace or body["metadata"].get("namespace"))
        return self._call("POST", path, {**_WRITING, "dryRun": "All" if dry_run else None}, body)

    def apply(self, plural: str, body: Mapping[str, Any]) -> Object:
        """Apply an object on the server's side, taking over the fields that others set."""
        metadata = body["metadata"]
        path = _path(body["apiVersion"], plural, metadata.get("namespace"), metadata["name"])
        query = {**_WRITING, "force": "true"}
        return self._call("PATCH", path, query, body, "application/apply-patch+yaml")

    def patch(
        self, api_version: str, plural: str, name: str, namespace: str | None, body: Mapping[str, Any]
    ) -> Object:
        """Change an object by a JSON merge patch."""
        path = _path(api_version, plural, namespace, name)
        return self._call("PATCH", path, {}, body, "application/merge-patch+json")

    def delete(
        self,
        api_version: str,
        plural: str,
        name: str,
        namespace: str | None = None,
        *,
        propagation: Literal["Background", "Orphan"] = "Background",
        grace_s: int | None = None,
    ) -> bool:
        """Delete an object without waiting, and return False if it was not there."""
        options = {"propagationPolicy": propagation, "gracePeriodSeconds": grace_s}
        try:
            self._call("DELETE", _path(api_version, plural, namespace, name), {}, options)
        except NotFoundError:
            return False
        return True

    def served(self, api_version: str, plural: str) -> bool:
        try:
            resources = self._call("GET", _root(api_version))["resources"]
        except NotFoundError:
            return False
        return any(resource["name"] == plural for resource in resources)

    def logs(
        self,
        pod: str,
        namespace: str,
        *,
        container: str | None = None,
        follow: bool = False,
        tail_lines: int | None = None,
        timestamps: bool = False,
        since: datetime | None = None,
        silence_s: float | None = None,
    ) -> Iterator[str]:
        """Yield a container's log lines, without their ends.

        When following, `silence_s` of silence raises TransientError.
        """
        query = {"container": container, "follow": follow, "tailLines": tail_lines, "timestamps": timestamps}
        query["sinceTime"] = f"{since.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}" if since else None
        path = f"{_path('v1', 'pods', namespace, pod)}/log"
        timeout = httpx.Timeout(self._timeout_s, read=silence_s if follow else self._timeout_s)
        with self._reaching(), self._http.stream("GET", path, params=_given(query), timeout=timeout) as reply:
            check(reply)
            unfinished = ""
            for text in reply.iter_text():  # iter_lines would also split a progress bar at each \r
                *lines, unfinished = (unfinished + text).split("\n")
                yield from lines
            if unfinished:
                yield unfinished

    @contextmanager
    def websocket(
        self, path: str, query: Mapping[str, Any], protocols: Sequence[str]
    ) -> Iterator["WebSocketSession"]:
        """Open a subresource that streams both ways, such as a pod's `exec`."""
        with self._reaching(), self._http.websocket(path, params=query, subprotocols=[*protocols]) as socket:
            yield socket

    def authorization(self) -> str | None:
        """Return the Authorization header, which Argo Server accepts too; None with a certificate."""
        if self._http.auth is None:
            return None
        with self._reaching():
            request = next(self._http.auth.sync_auth_flow(httpx.Request("GET", self.server)))
        header: str | None = request.headers.get("Authorization")
        return header

    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Mapping[str, Any] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        headers = {"Accept": "application/json", "Content-Type": content_type}
        with self._reaching():
            reply = self._http.request(method, path, params=_given(query), content=content, headers=headers)
            check(reply)
            return dict(reply.json())

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.RequestError, json.JSONDecodeError) as error:
            detail = str(error) or type(error).__name__
            raise TransientError(f"no answer from Kubernetes at {self.server}: {detail}") from None
        except (ConfigError, OSError) as error:
            raise ForbiddenError(f"cannot get credentials for {self.server}: {error}", 401) from None


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _path(api_version: str, plural: str, namespace: str | None, name: str | None = None) -> str:
    parts = [_root(api_version), namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(part for part in parts if part)


def _given(query: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (query or {}).items() if value is not None}
