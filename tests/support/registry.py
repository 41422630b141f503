"""A small image registry on loopback that hands out tokens by scope, as Docker Hub, Harbor and ACR do."""

import base64
import gzip
import hashlib
import io
import json
import re
import tarfile

from tests.support.loopback import FileServer, Reply, json_reply

LOGIN = base64.b64encode(b"pusher:dummy-password").decode()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def layer(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)


class TokenRegistry(FileServer):
    """Anybody may read what exists, and LOGIN may write. `files` is by the path after /v2/."""

    @property
    def host(self):
        return self.url.partition("://")[2]

    def answer(self, request):
        sent = request.headers.get("Authorization")
        if request.path == "/v2/":
            return Reply(401)
        if request.path == "/token":
            scope = request.query["scope"]
            return json_reply({"token": scope if sent == f"Basic {LOGIN}" else scope.removesuffix(",push")})
        repository, kind, name = re.fullmatch(r"/v2/(.+)/(blobs|manifests)/(.*)", request.path).groups()
        scope = f"repository:{repository}:pull" + (",push" if request.method in ("POST", "PUT") else "")
        is_new = not any(key.startswith(f"{repository}/") for key in self.files)
        if not (sent or "").startswith(f"Bearer {scope}") or (is_new and not sent.endswith(",push")):
            challenge = f'Bearer realm="{self.url}/token",service="test",scope="{scope}"'
            return json_reply({"errors": [{"message": "no such right"}]}, 401, WWW_Authenticate=challenge)
        if request.method == "POST":
            return Reply(202, headers={"Location": f"/v2/{repository}/blobs/uploads/1"})
        if request.method == "PUT":
            assert request.query.get("digest", digest(request.body)) == digest(request.body)
            self.files[f"{repository}/{kind}/{request.query.get('digest', name)}"] = request.body
            return Reply(201)
        key = f"{repository}/{kind}/{name}"
        return self.content(request, key, self.files[key], {}) if key in self.files else Reply(404)

    def add_base(self, layers, architectures=("amd64",)):
        """Store an OCI index as base:1, and return its name."""
        entries = []
        for architecture in architectures:
            platform = {"os": "linux", "architecture": architecture}
            rootfs = {"type": "layers", "diff_ids": [digest(gzip.decompress(each)) for each in layers]}
            config = {
                "config": {"Env": ["PATH=/usr/local/bin:/usr/bin"], "Entrypoint": ["x"]},
                "rootfs": rootfs,
            }
            manifest = {
                "config": self._store("blobs", "config.v1+json", json.dumps(config | platform).encode()),
                "layers": [self._store("blobs", "layer.v1.tar+gzip", each) for each in layers],
            }
            stored = self._store("manifests", "manifest.v1+json", json.dumps(manifest).encode())
            entries.append(stored | {"platform": platform})
        self.files["base/manifests/1"] = json.dumps({"manifests": entries}).encode()
        return f"{self.host}/base:1"

    def images(self, repository, tag):
        """Return each architecture's configuration, and its files by path."""
        found = {}
        for entry in json.loads(self.files[f"{repository}/manifests/{tag}"])["manifests"]:
            manifest = json.loads(self.files[f"{repository}/manifests/{entry['digest']}"])
            config = json.loads(self.files[f"{repository}/blobs/{manifest['config']['digest']}"])
            tars = [
                gzip.decompress(self.files[f"{repository}/blobs/{it['digest']}"]) for it in manifest["layers"]
            ]
            assert list(map(digest, tars)) == config["rootfs"]["diff_ids"]
            files = {}
            for content in tars:
                with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                    files |= {member.name: member for member in archive}
            found[entry["platform"]["architecture"]] = config["config"], files
        return found

    def _store(self, kind, media_type, content):
        self.files[f"base/{kind}/{digest(content)}"] = content
        described = {"digest": digest(content), "size": len(content)}
        return described | {"mediaType": f"application/vnd.oci.image.{media_type}"}
