"""`image push`, with the real pip and a few made-up wheels."""

import json
import os
import ssl
import sys
import zipfile

import pytest
import trustme

from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.loopback import Reply, garble
from tests.support.registry import LOGIN, TokenRegistry, digest, layer
from trainlane.client.admin.steps_image import provide_image
from trainlane.client.image import layers, logins, registry, wheels
from trainlane.client.image.base import Runtime, default_base, read_runtime
from trainlane.client.image.reference import Reference
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION

PYTHON = f"python3.{sys.version_info.minor}"
GLIBC = {"usr/lib/libc.so.6": b"GLIBC_2.4\0GLIBC_2.36\0GLIBC_PRIVATE"}
DEBIAN = layer({f"usr/bin/{PYTHON}": b"", "usr/bin/git": b"", **GLIBC})
PACKAGES = f"opt/trainlane/lib/{PYTHON}/site-packages"


def wheel(folder, name, platform="any", requires=()):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-{platform}.whl", "w") as archive:
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        archive.writestr(f"{name}/for_{platform}.py", "")
        archive.writestr(
            f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}"
        )
        archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.fixture
def server(tmp_path, monkeypatch):
    settings = {"DOCKER_CONFIG": tmp_path, "XDG_CACHE_HOME": tmp_path, "PIP_FIND_LINKS": tmp_path}
    for name, value in (settings | {"PIP_NO_INDEX": 1}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(layers, "own_files", lambda: {"trainlane/__init__.py": b""})
    with TokenRegistry() as server:
        (tmp_path / "config.json").write_text(json.dumps({"auths": {server.host: {"auth": LOGIN}}}))
        yield server


@pytest.fixture
def no_pip(monkeypatch):
    monkeypatch.setattr(wheels, "build_wheels", lambda *_: None)
    monkeypatch.setattr(wheels, "install", lambda *arguments: arguments[-1].mkdir(parents=True))


def push(server, base, *options, status=0):
    return trainlane("image", "push", f"{server.host}/team/steps", "--base", base, *options, status=status)


def writes(server):
    return [request.path for request in server.requests if request.method in ("POST", "PUT")]


def test_each_platform_gets_its_own_wheels_and_what_only_it_needs(server, tmp_path, monkeypatch):
    for platform in ("manylinux2014_x86_64", "manylinux_2_28_aarch64", "manylinux_2_39_aarch64", "any"):
        wheel(tmp_path, "native", platform, ["armonly; platform_machine == 'aarch64'"])
    wheel(tmp_path, "armonly")
    monkeypatch.setattr(wheels, "requirements", lambda: ["native"])

    pushed = push(server, server.add_base([DEBIAN], ["amd64", "arm64", "s390x"]))

    assert (pushed.stdout, "warning" in pushed.stderr) == (f"{server.host}/team/steps:{VERSION}\n", False)
    images = server.images("team/steps", VERSION)
    assert list(images) == ["amd64", "arm64"]
    assert f"{PACKAGES}/native/for_manylinux2014_x86_64.py" in images["amd64"][1]
    config, files = images["arm64"]
    assert {f"{PACKAGES}/native/for_manylinux_2_28_aarch64.py", f"{PACKAGES}/armonly/for_any.py"} < {*files}
    assert f"{PACKAGES}/trainlane/__pycache__/__init__.{sys.implementation.cache_tag}.pyc" in files
    assert files["opt/trainlane/bin/python"].linkname == f"/usr/bin/{PYTHON}"
    assert (config["User"], "Entrypoint" in config) == ("65532:65532", False)
    assert "PATH=/opt/trainlane/bin:/usr/local/bin:/usr/bin" in config["Env"]


def test_pushing_again_sends_nothing_and_changed_code_takes_another_tag(server, no_pip, monkeypatch):
    base = server.add_base([DEBIAN])
    push(server, base)
    server.requests.clear()
    assert json.loads(push(server, base, "--json").stdout)["sent_bytes"] == 0
    monkeypatch.setattr(layers, "own_files", lambda: {"trainlane/__init__.py": b"changed = True"})
    assert "a tag is never replaced" in push(server, base, status=1).stderr
    assert writes(server) == []

    trainlane("image", "push", f"{server.host}/team/steps:2", "--base", base)
    uploads = [it for it in server.requests if it.method == "PUT" and "digest" in it.query]
    assert len(uploads) == 2  # trainlane's layer and the configuration


def test_a_refusal_says_whether_there_was_a_login(server, no_pip, tmp_path):
    base = server.add_base([DEBIAN])
    (tmp_path / "config.json").write_text(json.dumps({"auths": {server.host: {"auth": "eDp5"}}}))
    assert "no such right; check the password" in push(server, base, status=1).stderr
    (tmp_path / "config.json").unlink()
    assert f"docker login {server.host}" in push(server, base, status=1).stderr


def test_a_login_crosses_a_network_without_tls_only_if_the_name_says_so(server, no_pip, monkeypatch):
    monkeypatch.setattr(registry, "is_confidential", lambda url: False)
    base = server.add_base([DEBIAN])
    assert f"write http://{server.host}/" in push(server, base, status=1).stderr
    assert not [it for it in server.requests if LOGIN in it.headers.get("Authorization", "")]
    pushed = trainlane("image", "push", f"http://{server.host}/team/steps", "--base", base)
    assert pushed.stdout == f"{server.host}/team/steps:{VERSION}\n"


def test_an_untrusted_certificate_is_no_reason_for_http(server, no_pip, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with TokenRegistry(tls=tls) as secure:
        base = secure.add_base([DEBIAN])
        assert "set SSL_CERT_FILE" in push(server, base, status=1).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        push(server, base)
        assert not [it for it in secure.requests if LOGIN in it.headers.get("Authorization", "")]


def test_a_damaged_base_is_refused_and_a_busy_registry_is_asked_again(server, no_pip):
    base = server.add_base([DEBIAN])
    server.fail(garble, f"base/blobs/{digest(DEBIAN)}", times=1)
    assert "does not have its digest" in push(server, base, status=1).stderr
    assert writes(server) == []
    server.fail(Reply(503), times=1)
    push(server, base)


def test_bad_arguments_and_bases_are_named(server, no_pip):
    base = server.add_base([layer({"usr/bin/python3.10": b"", **GLIBC})])
    assert "is not for linux/arm64" in push(server, base, "--platform=linux/arm64", status=2).stderr
    assert "give linux/amd64 or" in push(server, base, "--platform=arm", status=2).stderr
    assert "there is no base image" in push(server, f"{base}0", status=2).stderr
    assert "give a registry" in trainlane("image", "push", "team/steps", status=2).stderr
    assert "secret" not in trainlane("image", "push", f"me:secret@{server.host}/steps", status=2).stderr
    assert "has no git" in push(server, base).stderr


def test_install_pushes_only_this_versions_absent_tag_and_only_warns(server, no_pip):
    def provide(image):
        said, mirror = [], {default_base(): server.add_base([DEBIAN])}
        provide_image(Cluster(name="c", volume={"claim": "c"}, image=image, registries=mirror), said.append)
        return "\n".join(said)

    assert (provide(f"{server.host}/steps:mine"), provide("trainlane"), server.requests) == ("", "", [])
    assert provide(f"{server.host}/steps").endswith(f"Pushed {server.host}/steps:{VERSION}")
    assert provide(f"{server.host}/steps") == ""
    server.fail(Reply(503))
    assert provide(f"{server.host}/other").startswith("warning: cannot tell whether the registry has")


@pytest.mark.parametrize(
    ("above", "found"),
    [
        ({"usr/local/bin/python3.10": b""}, Runtime("/usr/local/bin/python3.10", 36, True)),
        ({"./usr/bin/.wh.git": b"", "opt/python3.12": b""}, Runtime(f"/usr/bin/{PYTHON}", 36, False)),
        ({"usr/bin/python3.13": b"", "usr/bin/.wh..wh..opq": b""}, Runtime("/usr/bin/python3.13", 36, False)),
        ({f"usr/bin/.wh.{PYTHON}": b"", "usr/bin/python3.9": b""}, None),
    ],
)
def test_the_python_is_the_first_on_the_path_that_no_later_layer_deletes(tmp_path, above, found):
    files = [tmp_path / "below", tmp_path / "above"]
    for file, content in zip(files, (DEBIAN, layer(above)), strict=True):
        file.write_bytes(content)
    if found:
        assert read_runtime("base", files, "/usr/local/bin:/usr/bin") == found
    else:
        with pytest.raises(InputError, match=r"has no Python 3\.10 or later"):
            read_runtime("base", files, "/usr/local/bin:/usr/bin")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("python:3.12-slim", (None, "python", "3.12-slim")),
        ("team/steps", (None, "team/steps", None)),
        ("localhost/a", ("localhost", "a", None)),
        ("harbor:5000/a/b_c:V1", ("harbor:5000", "a/b_c", "V1")),
        (f"example.com/a@sha256:{'0' * 64}", ("example.com", "a", None)),
    ],
)
def test_names_are_read_as_docker_reads_them(name, parts):
    read = Reference.parse(name)
    assert ((read.host, read.repository, read.tag), str(read)) == (parts, name)


def test_a_helper_comes_before_the_file_and_docker_hub_has_its_old_key(tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text('#!/bin/sh\n[ "$(cat)" = a.test ] && echo \'{"Username": "u", "Secret": "s"}\'\n')
    helper.chmod(0o755)
    auths = {"a.test": {"auth": LOGIN}, "https://index.docker.io/v1/": {"auth": LOGIN}}
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "test", "auths": auths}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    found = [logins.stored_login(host) for host in ("a.test", "docker.io", "b.test")]
    assert found == [("u", "s"), ("pusher", "dummy-password"), None]


def test_the_image_holds_every_package_and_the_extras_that_steps_use():
    assert {"trainlane/steps/entrypoint/main.py", "trainlane/configs/version.py"} < {*layers.own_files()}
    wanted = " ".join(wheels.requirements())
    assert ("mlflow-skinny" in wanted, "pai-dlc" in wanted, "pytest" in wanted) == (True, True, False)
