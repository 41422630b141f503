"""Calls through the official SDKs, with plain mappings in and out and two kinds of error."""

import importlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.configs.extras import needing_extra
from trainlane.configs.schema.pai import Pai
from trainlane.core.s3.credentials import ALIBABA_NAMES, secret_from_environment

Body = dict[str, Any]

_PAGE_SIZE = 100
_CONNECT_TIMEOUT_MS, _READ_TIMEOUT_MS = 10_000, 30_000


class RefusedError(WorkError):
    """PAI answered, and did nothing."""

    def __init__(self, action: str, code: str, message: str) -> None:
        super().__init__(f"PAI refused {action}: {code}: {message}")
        self.code = code
        self.throttled = code.startswith("Throttling")
        self.not_found = "NotFound" in code and not code.startswith("InvalidAccessKeyId")


class PaiClient:
    def __init__(self, package: str, region: str, endpoint: str | None) -> None:
        self._package, self._region, self._endpoint = package, region, endpoint

    def call(self, action: str, *path: str, body: Body | None = None) -> Body:
        """Send one request, once. `action` is named as in PAI's documents, and the SDK checks nothing."""
        name = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in action)[1:]
        method = getattr(self._client, name)
        request = [] if body is None else [self._model(f"{action}Request").from_map(body)]
        try:
            answer: Body = method(*path, *request).body.to_map()
        except Exception as error:  # the SDK's errors share no base class with those of its transport
            raise _translate(action, error) from None
        if answer.get("Success") is False:
            code, message = str(answer.get("Code")), str(answer.get("Message"))
            if code == "InternalError":
                raise TransientError(f"PAI failed at {action}: {message}")
            raise RefusedError(action, code, message)
        return answer

    def pages(self, action: str, key: str, query: Body) -> Iterator[Body]:
        page = seen = 0
        while True:
            page += 1
            answer = self.call(action, body={**query, "PageNumber": page, "PageSize": _PAGE_SIZE})
            if "TotalCount" not in answer:
                raise TransientError(f"the answer to {action} is not PAI's; check the endpoint")
            items = answer.get(key) or []
            yield from items
            seen += len(items)
            if not items or seen >= answer["TotalCount"]:
                return

    def _model(self, name: str) -> Any:
        return getattr(_sdk(f"{self._package}.models"), name)()

    @cached_property
    def _client(self) -> Any:
        scheme, _, host = (self._endpoint or "").rstrip("/").rpartition("://")
        client = _sdk(f"{self._package}.client").Client
        config = _sdk("alibabacloud_tea_openapi.utils_models").Config(
            region_id=self._region,
            endpoint=host or None,
            protocol=scheme or "https",
            connect_timeout=_CONNECT_TIMEOUT_MS,
            read_timeout=_READ_TIMEOUT_MS,
            **_keys(),
        )
        return client(config)


def dlc(pai: Pai) -> PaiClient:
    return PaiClient("alibabacloud_pai_dlc20201203", pai.region, pai.endpoint)


def dsw(pai: Pai) -> PaiClient:
    return PaiClient("alibabacloud_pai_dsw20220101", pai.region, pai.notebook_endpoint)


def _sdk(module: str) -> Any:
    with needing_extra("pai", "PAI"):
        return importlib.import_module(module)


def _keys() -> Body:
    """Return the SDK's credentials: the usual variables, else Alibaba's own chain.

    The chain renews the keys of RRSA and of instance roles.
    """
    key_id, secret, token = map(secret_from_environment, ALIBABA_NAMES)
    if key_id and secret:
        return {"access_key_id": key_id, "access_key_secret": secret, "security_token": token or None}
    chain = _sdk("alibabacloud_credentials.client").Client()
    try:
        chain.get_credential()
    except Exception:  # its message lists every place that it tried
        raise InputError(
            f"there are no keys for PAI; set {ALIBABA_NAMES[0]} and {ALIBABA_NAMES[1]} in your shell, and "
            "for steps in the Secret that the cluster names under secrets.pai"
        ) from None
    return {"credential": chain}


def _translate(action: str, error: Exception) -> WorkError:
    status, code = getattr(error, "status_code", None) or 0, getattr(error, "code", None)
    message = " ".join(str(getattr(error, "message", None) or error).split())[:400]
    # A 4xx without PAI's own code comes from a proxy, which may have passed the request on.
    if 400 <= status < 500 and code not in (None, "", "None"):
        return RefusedError(action, str(code), message.removeprefix(f"code: {status}, "))
    return TransientError(f"no answer from PAI to {action}: {message}")
