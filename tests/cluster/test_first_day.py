"""From an empty namespace to a green run, and each mistake on the way there."""

import base64
import json
import os
import shutil
import subprocess
import uuid

import httpx2 as httpx
import pytest
import yaml

from tests.cluster.rig import confine, images
from tests.cluster.rig.layout import HOST_UID, LIBEXEC, REGISTRY, STATE, call, confined_folder
from trainlane.client.image.base import default_base
from trainlane.configs.version import VERSION

PASSWORD, BCRYPTED = "dummy-password", "$2b$04$YoBT0hIJOTuYH4cgAGUFVeWA9D1tlu.KXKNyB8Cpfx9W.Z5qYhO6K"
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"
NO_HOST_PATH = {"cpu": {"patch": ...}, "ppu-810e": ...}


def doctor(site, status=1, env=None):
    """Each check that is not ok, as one text."""
    checks = json.loads(site.trainlane("doctor", "--run", "--json", status=status, env=env).stdout)["checks"]
    wrong = [one for one in checks if one["status"] != "ok" and one["check"] != "devices"]
    return "\n".join(f"{one['status']} {one['check']}: {one['detail']} => {one['fix']}" for one in wrong)


def pipeline(site, run="true", job=(), **keys):
    document = {"name": "first", "jobs": {"train": {"run": run, **dict(job)}}, **keys}
    (site.folder / "first.yaml").write_text(yaml.safe_dump(document))
    return "first.yaml"


def quota(site, hard):
    site.kubectl("create", "quota", "team", f"--hard={hard}")
    site.rig.wait_for(lambda: site.get("quota", "team").get("status"), "the quota")


def limit_memory(site, most):
    spec = {"limits": [{"type": "Container", "max": {"memory": most}}]}
    site.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": spec})


def as_a_new_nas(site):
    site.kubectl("annotate", "pvc", site.claim, "trainlane/writable-")
    os.chown(site.volume, HOST_UID, HOST_UID)
    site.volume.chmod(0o755)


def test_install_pushes_the_image_and_opens_the_volume_and_a_locked_down_namespace_runs_from_git(site):
    as_a_new_nas(site)
    image = f"{REGISTRY}/{site.namespace}/trainlane"
    mirror = {default_base(): images.base().name}
    site.write_cluster(image=image, registries=mirror, pod_security="restricted", accelerators=NO_HOST_PATH)
    said = site.trainlane("install", env=images.pushing_environment()).stderr
    assert (f"Pushed {image}:{VERSION}" in said, "warning" in said) == (True, False), said
    assert site.volume.stat().st_mode & 0o7777 == 0o1777
    assert len(site.trainlane("install", env=images.pushing_environment()).stderr.splitlines()) == 1

    repository = site.volume / "repository"
    repository.mkdir()
    (repository / "train.sh").write_text("echo trained from git")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
        call(*git, *arguments)
    call("chown", "-R", HOST_UID + 65532, repository)
    site.kubectl("label", "namespace", site.namespace, RESTRICTED)
    quota(site, "requests.cpu=4,requests.memory=8Gi,limits.cpu=16,limits.memory=32Gi")
    assert doctor(site, status=0) == ""
    file = pipeline(site, "bash $CODE/train.sh", code={"CODE": "git+file:///mnt/trainlane/repository@main"})
    run = json.loads(site.trainlane("submit", file, "--wait", "--json").stdout)["run"]
    assert "trained from git" in site.trainlane("logs", run).stdout


def test_one_pod_names_the_volume_the_key_and_what_is_not_admitted(site):
    as_a_new_nas(site)
    (site.volume / "a-colleagues").touch()
    site.kubectl(
        "patch", "secret", site.storage_secret, "-p", '{"stringData": {"AWS_SECRET_ACCESS_KEY": "x"}}'
    )
    site.write_cluster(accelerators={"cpu": {"patch": ..., "resources": {"cpu": "3"}}})
    assert "it is not empty, so it is left as it is" in site.trainlane("install").stderr
    assert site.volume.stat().st_mode & 0o7777 == 0o755
    limit_memory(site, "3Gi")
    quota(site, "requests.cpu=2")
    site.kubectl("label", "namespace", site.namespace, "pod-security.kubernetes.io/enforce=baseline")

    volume, store, staging, cpu, ppu = doctor(site).splitlines()

    assert volume.startswith("failed volume: uid 65532 cannot write") and "chmod 1777" in volume
    assert store.startswith("failed store") and "SignatureDoesNotMatch" in store
    assert staging.startswith("failed admission: a staging step is refused") and "LimitRange" in staging
    assert cpu.startswith("failed admission: a job on cpu is larger than the whole quota")
    assert ppu.startswith("failed admission: a job on ppu-810e is refused: violates PodSecurity")


@pytest.mark.slow
def test_a_step_that_is_refused_fails_once(site):
    site.trainlane("install")
    limit_memory(site, "1Gi")
    ended = site.trainlane("submit", pipeline(site), "--wait", status=1, timeout=120)
    assert "the namespace's LimitRange forbids this size" in ended.stderr
    (workflow,) = site.get("workflows")
    assert not [node for node in workflow["status"]["nodes"].values() if node["name"].endswith("(1)")]
    assert "failed admission: a step is refused: maximum memory usage" in doctor(site)


@pytest.mark.slow
def test_a_job_whose_pods_are_refused_fails_and_does_not_queue(site):
    site.kubectl("label", "namespace", site.namespace, RESTRICTED)
    site.trainlane("install")
    file = pipeline(site, job={"nodes": 2})
    ended = site.trainlane("submit", file, "--wait", "--json", status=1, timeout=180)
    failure = json.loads(ended.stdout)["points"][0]["jobs"]["train"]["failure"]
    assert failure["cause"] == "cannot-start"
    assert "violates PodSecurity" in failure["message"] and "pod_security: restricted" in failure["message"]


@pytest.mark.slow
def test_an_image_that_cannot_be_pulled_is_named_fails_a_run_and_lets_one_be_stopped(site):
    site.write_cluster(image=site.rig.missing_image)
    site.trainlane("install")
    followed = site.start("submit", pipeline(site), "--wait")
    left_alone = site.trainlane("submit", pipeline(site)).stdout.strip()
    named = doctor(site)
    assert named.startswith("failed image: cannot pull") and "not found" in named
    assert "cannot pull the steps' image" in followed.communicate(timeout=120)[1]
    assert followed.returncode == 1
    assert site.trainlane("stop", left_alone, timeout=120).stdout == f"{left_alone} stopped\n"
    assert {workflow["status"]["phase"] for workflow in site.get("workflows")} == {"Failed"}


@pytest.mark.slow
def test_no_controller_is_named_and_warned_of(site):
    nobodys = {"ARGO_SERVER": None, "ARGO_INSTANCEID": "nobody"}
    site.trainlane("install", env=nobodys)
    followed = site.start("submit", pipeline(site), "--wait", env=nobodys)
    assert doctor(site, env=nobodys).startswith("failed controller")
    assert any("no Argo controller has picked it up" in line for line in followed.stderr)
    (workflow,) = site.get("workflows")
    run = workflow["metadata"]["name"]
    assert site.trainlane("stop", run, env=nobodys, timeout=60).stdout == f"{run} stopped\n"


@pytest.mark.slow
def test_a_full_quota_is_a_queue_that_a_run_can_leave(site):
    site.trainlane("install")
    quota(site, "pods=1")
    spec = {
        "containers": [{"name": "main", "image": site.rig.busybox_image}],
        "terminationGracePeriodSeconds": 0,
    }
    site.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a-colleagues"}, "spec": spec})
    run = site.trainlane("submit", pipeline(site)).stdout.strip()
    assert doctor(site, status=0).startswith("warning admission: a step would wait now: exceeded quota")
    assert json.loads(site.trainlane("status", run, "--json").stdout)["status"] == "running"
    assert site.trainlane("stop", run, timeout=120).stdout == f"{run} stopped\n"


@pytest.mark.slow
def test_with_nobody_following_the_deadlines_end_a_run_whose_image_cannot_be_pulled(site):
    site.write_cluster(image=site.rig.missing_image, steps_patch={"spec": {"activeDeadlineSeconds": 5}})
    site.trainlane("install")
    run = site.trainlane("submit", pipeline(site)).stdout.strip()
    site.rig.wait_for(lambda: site.get("workflow", run).get("status", {}).get("finishedAt"), "it to end")
    assert "`trainlane doctor --run` says why" in site.trainlane("status", run, status=1).stdout
    assert len(site.get("pods")) == 2  # prepare and clean-up, once each


@pytest.mark.slow
def test_init_prints_a_claim_or_on_a_terminal_creates_it(site):
    site.kubectl("delete", "pvc", site.claim)
    init = [
        "init",
        "--cluster",
        "new",
        "--namespace",
        site.namespace,
        "--image",
        "registry.test/team/trainlane",
    ]
    printed = site.trainlane(*init).stderr.partition("<<END\n")[2].partition("END\n")[0]
    assert yaml.safe_load(printed)["spec"]["accessModes"] == ["ReadWriteMany"]

    metadata = {"name": site.namespace}
    site.create(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": metadata,
            "provisioner": "rig.test/nfs",
        }
    )
    site.callback(site.kubectl, "delete", "storageclass", site.namespace)
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as typed, os.fdopen(terminal, "rb") as stdin:
        typed.write(b"y\n")
        subprocess.run(
            ["trainlane", *init, "--to", site.folder / "new.yaml"], stdin=stdin, check=True, timeout=60
        )
    assert site.get("pvc", "trainlane")["spec"]["storageClassName"] == site.namespace


@pytest.fixture
def registry_with_a_login(rig):
    folder, address = confined_folder(STATE / f"registry-{uuid.uuid4().hex[:8]}"), "127.0.0.1:5443"
    (folder / "users").write_text(f"pusher:{BCRYPTED}\n")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "rig", "path": str(folder / "users")}},
    }
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    serve = [*confine.enter("user", "net"), LIBEXEC / "docker-registry", "serve", folder / "settings.yaml"]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=6)) as client:
                assert client.get(f"http://{address}/v2/").status_code == 401
            yield address
        finally:
            server.kill()
            shutil.rmtree(folder)


@pytest.mark.slow
def test_a_registry_that_wants_a_login_gets_dockers_and_a_second_push_sends_nothing(
    site, registry_with_a_login
):
    env = images.pushing_environment() | {"DOCKER_CONFIG": str(site.folder)}
    push = [
        "image",
        "push",
        f"{registry_with_a_login}/team/trainlane",
        "--base",
        images.base().name,
        "--json",
    ]
    assert f"docker login {registry_with_a_login}" in site.trainlane(*push, env=env, status=1).stderr
    login = {"auth": base64.b64encode(f"pusher:{PASSWORD}".encode()).decode()}
    (site.folder / "config.json").write_text(json.dumps({"auths": {registry_with_a_login: login}}))
    first, second = (json.loads(site.trainlane(*push, env=env).stdout) for _ in range(2))
    assert first["sent_bytes"] > 100_000_000
    assert second == first | {"sent_bytes": 0}
