"""Keys for object storage, from wherever Alibaba's and Amazon's own tools would take them."""

import io
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlencode

from trainlane.configs.credentials import remember
from trainlane.configs.errors import InputError, WorkError
from trainlane.core import clock
from trainlane.core.http.client import HttpClient, Payload
from trainlane.core.http.response import expected_shape
from trainlane.core.http.retries import retry
from trainlane.core.http.urls import split_url, with_scheme
from trainlane.core.s3.address import Address
from trainlane.core.s3.ossutil import ossutil_settings

RENEW_AGAIN_S = 120
OSS_NAMES = ("OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET", "OSS_SESSION_TOKEN")
ALIBABA_NAMES = (
    "ALIBABA_CLOUD_ACCESS_KEY_ID",
    "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
    "ALIBABA_CLOUD_SECURITY_TOKEN",
)
AWS_NAMES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
RRSA_NAMES = ("ALIBABA_CLOUD_ROLE_ARN", "ALIBABA_CLOUD_OIDC_PROVIDER_ARN", "ALIBABA_CLOUD_OIDC_TOKEN_FILE")


@dataclass(frozen=True)
class Keys:
    origin: str
    """Where they were found, for error messages."""
    key_id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(default="", repr=False)
    renew_at: float = math.inf
    """On the monotonic clock."""


class Keyring:
    """The current keys for one bucket, or None for anonymous access. Safe to share between threads."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._keys = _find(address)

    def current(self) -> Keys | None:
        keys = self._keys
        if keys and time.monotonic() >= keys.renew_at:
            with self._lock:
                if self._keys is keys:
                    try:
                        self._keys = _find(self._address)
                    except WorkError:  # they are renewed early, so they still work
                        self._keys = replace(keys, renew_at=time.monotonic() + RENEW_AGAIN_S)
        return self._keys

    def renew(self, stale: Keys) -> bool:
        """Look again, unless another thread just did. Returns whether there are different keys now."""
        with self._lock:
            if self._keys is stale:
                self._keys = _find(self._address)
            return self._keys != stale


def secret_from_environment(name: str) -> str:
    """Return a variable's value, without the line break that `echo` adds. It must fit in a header."""
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{name} holds a line break or a character that is not ASCII; set it again")
    return value


def _find(address: Address) -> Keys | None:
    if address.anonymous:
        return None
    variables: list[Callable[[], Keys | None]] = [lambda: _named(OSS_NAMES), lambda: _named(ALIBABA_NAMES)]
    places: list[Callable[[], Keys | None]]
    if address.is_oss:
        places = [*variables, _rrsa, lambda: _named(AWS_NAMES), lambda: _ossutil(address.bucket)]
    else:
        places = [lambda: _named(AWS_NAMES), *([] if address.is_aws else variables), _boto_chain]
    keys = next(filter(None, (place() for place in places)), None)
    if keys:
        remember(keys.key_id, keys.secret, keys.token)
    return keys


def _named(names: tuple[str, str, str]) -> Keys | None:
    key_id, secret, token = map(secret_from_environment, names)
    if bool(key_id) != bool(secret):
        raise InputError(f"only one of {names[0]} and {names[1]} is set; set both or neither")
    return Keys(names[0], key_id, secret, token) if key_id else None


def _ossutil(bucket: str) -> Keys | None:
    settings = ossutil_settings(bucket)
    if "accesskeyid" not in settings or "accesskeysecret" not in settings:
        return None
    return Keys(
        "~/.ossutilconfig", settings["accesskeyid"], settings["accesskeysecret"], settings.get("ststoken", "")
    )


def _boto_chain() -> Keys | None:
    """Return the keys of an AWS profile, web identity or instance role, which botocore refreshes early."""
    import botocore.exceptions
    import botocore.session

    try:
        found = botocore.session.Session().get_credentials()
        keys = found and found.get_frozen_credentials()
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        raise WorkError(f"cannot get AWS credentials: {error}") from None
    if not keys:
        return None
    renew_at = time.monotonic() + 300 if keys.token else math.inf
    return Keys(f"AWS {found.method}", keys.access_key, keys.secret_key, keys.token or "", renew_at)


def _rrsa() -> Keys | None:
    """Trade the pod's OIDC token, which the kubelet rotates, for STS keys."""
    role, provider, token_file = (os.environ.get(name, "") for name in RRSA_NAMES)
    if not (role and provider and token_file):
        return None
    try:
        token = Path(token_file).read_text().strip()
    except OSError as error:
        raise WorkError(f"cannot read {RRSA_NAMES[2]} ({token_file}): {error.strerror}") from None
    origin, _ = split_url(with_scheme(os.environ.get("ALIBABA_CLOUD_STS_ENDPOINT") or "sts.aliyuncs.com"))
    call = {"Action": "AssumeRoleWithOIDC", "Version": "2015-04-01", "Format": "JSON"}
    call["Timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    form = {"RoleArn": role, "OIDCProviderArn": provider, "OIDCToken": token, "RoleSessionName": "trainlane"}
    body = urlencode(form).encode()
    request = "POST", origin, f"/?{urlencode(call)}", {"Content-Type": "application/x-www-form-urlencoded"}
    answer = retry(
        lambda: HttpClient().send(*request, payload=Payload(io.BytesIO(body).read, len(body))).json()
    )
    with expected_shape(f"the answer of {origin}"):
        if "Credentials" not in answer:
            raise WorkError(
                f"{origin} refused the role {role} ({answer.get('Code')}); "
                "check that its trust policy names this cluster, namespace and service account"
            )
        issued = answer["Credentials"]
        expires = clock.parse(issued["Expiration"])
        half_life_s = max((expires - clock.now()).total_seconds() / 2, 1)
        keys = issued["AccessKeyId"], issued["AccessKeySecret"], issued["SecurityToken"]
        return Keys(f"the RRSA role {role}", *keys, renew_at=time.monotonic() + half_life_s)
