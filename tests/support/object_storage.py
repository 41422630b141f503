"""S3 and OSS on loopback, with one bucket. Signatures are checked against botocore's.

    with S3Server({"data/a.txt": b"a"}) as s3:      # s3://bucket/data
        environment = {**os.environ, **s3.environment}

OSS takes only virtual-hosted requests, so `OssServer.environment` makes the server the HTTP proxy.
"""

import hashlib
import re
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qsl, quote_plus, urlsplit
from xml.sax.saxutils import escape

import anycrc
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.loopback import FileServer, Reply, Request, json_reply

KEY_ID, SECRET = "dummy-key-id", "dummy-secret"
TOKEN_MARK = "+/%2B="  # decoding it once too often, or once too seldom, spoils it
AUTHORIZATION = re.compile(r"Credential=([^/]+)/\d+/([^/]+)/.*SignedHeaders=([^,]+), ?Signature=(\w+)")


def refusal(status: int, code: str, **fields: str) -> Reply:
    return Reply(status, _xml("Error", Code=code, **fields).encode())


class S3Server(FileServer):
    bucket = "bucket"
    region = "us-east-1"
    page_size = 1000

    def __init__(self, files: dict[str, bytes] | None = None, **options) -> None:
        super().__init__(files, **options)
        self.keys: dict[str, tuple[str, str | None]] = {KEY_ID: (SECRET, None)}
        """Key id: its secret and token."""
        self.public: set[str] = set()
        """What needs no keys: "list", "read"."""
        self.archived: set[str] = set()
        self.headers: dict[str, dict[str, str]] = {}
        """By key: headers that replace the usual ones."""
        self._parts: dict[tuple[str, int], bytes] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}

    def answer(self, request: Request) -> Reply:
        _, bucket, key = f"{request.path}/".split("/", 2)
        return self.answer_for(request, bucket, key[:-1])

    def answer_for(self, request: Request, bucket: str, key: str) -> Reply:
        if bucket != self.bucket:
            return refusal(404, "NoSuchBucket")
        right = "write" if request.method in ("PUT", "POST", "DELETE") else "read" if key else "list"
        if refused := self._check_keys(request, right):
            return refused
        if right != "read":
            return self._list(request.query) if right == "list" else self._write(request, key)
        if key not in self.files:
            return refusal(404, "NoSuchKey")
        headers = self.headers_of(key)
        if request.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return refusal(412, "PreconditionFailed")
        if key in self.archived and request.method == "GET":
            return refusal(403, "InvalidObjectState")
        if "Range" in request.headers or "x-amz-checksum-mode" not in request.headers:
            headers = {name: value for name, value in headers.items() if "x-amz-checksum" not in name}
        return self.content(request, key, self.files[key], headers)

    def headers_of(self, key: str) -> dict[str, str]:
        return {"ETag": f'"{hashlib.md5(self.files[key]).hexdigest()}"', **self.headers.get(key, {})}

    def _check_keys(self, request: Request, right: str) -> Reply | None:
        given = AUTHORIZATION.search(request.headers.get("Authorization", ""))
        if not given:
            return None if right in self.public else refusal(403, "AccessDenied")
        key_id, region, names, signature = given.groups()
        secret, token = self.keys.get(key_id, (None, None))
        if not secret or token != request.headers.get("x-amz-security-token"):
            return refusal(
                403, "InvalidAccessKeyId", Message=f"{key_id} {request.headers['x-amz-security-token']}"
            )
        if region != self.region:
            return refusal(400, "AuthorizationHeaderMalformed", Region=self.region)
        target = urlsplit(request.target)
        headers = {name: request.headers[name] for name in names.split(";")}
        same = AWSRequest(request.method, f"http://{headers['host']}{target.path}?{target.query}", headers)
        same.context["timestamp"] = request.headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(key_id, secret), "s3", region)
        expected = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
        return None if signature == expected else refusal(403, "SignatureDoesNotMatch")

    def _list(self, query: dict[str, str]) -> Reply:
        token = query.get("continuation-token", TOKEN_MARK)
        if not token.startswith(TOKEN_MARK):
            return refusal(400, "InvalidArgument")
        prefix, after = query.get("prefix", ""), bytes.fromhex(token.removeprefix(TOKEN_MARK)).decode()
        names = {key for key in self.files if key.startswith(prefix)}
        if query.get("delimiter"):
            names = {prefix + "".join(key[len(prefix) :].partition("/")[:2]) for key in names}
        names = sorted(name for name in names if name > after)
        page = names[: min(int(query.get("max-keys", 100)), self.page_size)]
        items = []
        for name in page:
            if query.get("delimiter") and name.endswith("/") and name != prefix:
                items.append(_xml("CommonPrefixes", Prefix=quote_plus(name, "/")))
            else:
                items.append(_xml("Contents", Key=quote_plus(name, "/"), **self.listed(name)))
        fields = {"EncodingType": "url", "IsTruncated": str(len(page) < len(names)).lower()}
        if len(page) < len(names):
            fields["NextContinuationToken"] = self.spell_token(TOKEN_MARK + page[-1].encode().hex())
        return Reply(200, _xml("ListBucketResult", *items, **fields).encode())

    def listed(self, key: str) -> dict[str, str]:
        return {"Size": str(len(self.files[key])), "ETag": self.headers_of(key)["ETag"]}

    def spell_token(self, token: str) -> str:
        return token

    def _write(self, request: Request, key: str) -> Reply:
        query = request.query
        digest = hashlib.sha256(request.body).hexdigest()
        if request.headers.get("x-amz-content-sha256", digest) not in (digest, "UNSIGNED-PAYLOAD"):
            return refusal(400, "XAmzContentSHA256Mismatch")
        if request.method == "DELETE":
            if "uploadId" not in query:
                self.files.pop(key, None)
            return Reply(204)
        if "uploads" in query:
            return Reply(200, _xml("InitiateMultipartUploadResult", UploadId="1").encode())
        if "partNumber" in query:
            self._parts[key, int(query["partNumber"])] = request.body
        elif "uploadId" in query:
            self.files[key] = b"".join(
                self._parts.pop(part) for part in sorted(self._parts) if part[0] == key
            )
            return Reply(200, _xml("CompleteMultipartUploadResult", Key=key).encode())
        else:
            self.files[key] = request.body
        return Reply(200, headers={"ETag": f'"{hashlib.md5(request.body).hexdigest()}"'})


class OssServer(S3Server):
    region = "cn-wulanchabu"
    endpoint = "oss-cn-wulanchabu.aliyuncs.com"
    domain = "oss-data.example.test"
    """Bound to the bucket."""
    links = frozenset()
    """The keys that are symbolic links. `files` has their targets' content."""
    lists_types = True

    @property
    def environment(self) -> dict[str, str]:
        keys = {"OSS_ACCESS_KEY_ID": KEY_ID, "OSS_ACCESS_KEY_SECRET": SECRET}
        proxy = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "127.0.0.1"}
        return {"OSS_ENDPOINT": f"http://{self.endpoint}", **keys, **proxy}

    def answer(self, request: Request) -> Reply:
        host = request.headers["Host"].replace(self.domain, f"{self.bucket}.{self.endpoint}")
        bucket, _, endpoint = host.partition(".")
        if not endpoint.removeprefix("s3.").startswith("oss-"):
            return refusal(403, "SecondLevelDomainForbidden")
        if endpoint.removeprefix("s3.").replace("-internal", "") != self.endpoint:
            return refusal(403, "AccessDenied", Endpoint=self.endpoint)
        if "aws-chunked" in request.headers.get("Content-Encoding", ""):
            return refusal(400, "InvalidArgument")
        key, last = request.path[1:], request.headers.get("Range", "").partition("-")[2]
        if last and int(last) >= len(self.files.get(key, b"")):  # even one byte too far gets the whole object
            return self.content(request, key, self.files[key], self.headers_of(key))
        return self.answer_for(request, bucket, key)

    def listed(self, key: str) -> dict[str, str]:
        if key not in self.links:
            return super().listed(key)
        return {"Size": "9", "ETag": f'"{"0" * 32}"'} | ({"Type": "Symlink"} if self.lists_types else {})

    def spell_token(self, token: str) -> str:
        return quote_plus(token)

    def headers_of(self, key: str) -> dict[str, str]:
        data = self.files[key]
        etag, crc = hashlib.md5(data).hexdigest().upper(), anycrc.Model("CRC64-XZ").calc(data)
        headers = {"ETag": f'"{etag}"', "x-oss-hash-crc64ecma": str(crc), **self.headers.get(key, {})}
        return headers | ({"x-oss-object-type": "Symlink"} if key in self.links else {})


class StsServer(FileServer):
    """Trades an OIDC token for keys of `storage`; each trade revokes the keys before it."""

    oidc_token = "dummy-oidc-token"
    lifetime = timedelta(hours=1)

    def __init__(self, storage: S3Server) -> None:
        super().__init__()
        self._storage = storage

    def answer(self, request: Request) -> Reply:
        call = {**request.query, **dict(parse_qsl(request.body.decode()))}
        if (call["Action"], call["OIDCToken"]) != ("AssumeRoleWithOIDC", self.oidc_token):
            return json_reply(
                {"Code": "AuthenticationFail.OIDCToken.Invalid", "Message": call["OIDCToken"]}, 400
            )
        key_id, token = f"STS.{len(self.requests)}", f"dummy-sts-token-{len(self.requests)}"
        self._storage.keys = {key_id: (SECRET, token)}
        expires = (datetime.now(timezone.utc) + self.lifetime).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {
            "AccessKeyId": key_id,
            "AccessKeySecret": SECRET,
            "SecurityToken": token,
            "Expiration": expires,
        }
        return json_reply({"Credentials": keys})


def _xml(tag: str, *children: str, **fields: str) -> str:
    leaves = "".join(f"<{name}>{escape(text)}</{name}>" for name, text in fields.items())
    return f"<{tag}>{leaves}{''.join(children)}</{tag}>"
