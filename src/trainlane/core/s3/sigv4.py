"""Signs requests with Signature Version 4. botocore's signer takes more CPU time than a small download."""

import functools
import hashlib
import hmac
import time

from trainlane.core.s3.credentials import Keys

EMPTY_SHA256 = hashlib.sha256().hexdigest()


def signed(
    method: str, host: str, target: str, extra: dict[str, str], region: str, keys: Keys
) -> dict[str, str]:
    """Return the headers to send.

    `target` is encoded already, and its query sorted. `extra` has lower-case names, and a body's SHA-256.
    """
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": EMPTY_SHA256, "x-amz-date": now, **extra}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    listed = ";".join(names)
    path, _, query = target.partition("?")
    lines = "".join([f"{name}:{headers[name]}\n" for name in names])
    request = f"{method}\n{path}\n{query}\n{lines}\n{listed}\n{headers['x-amz-content-sha256']}"
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = _signer(keys.secret, scope).copy()
    signature.update(text.encode())
    del headers["host"]
    headers["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.key_id}/{scope}, SignedHeaders={listed}, "
        f"Signature={signature.hexdigest()}"
    )
    return headers


@functools.lru_cache(maxsize=8)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
