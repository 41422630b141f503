"""`init --cluster`, `install` and `doctor` on the real API server."""

import json

import yaml


def doctor(site, *options, status, env=None):
    """The details of each check that is not simply ok."""
    checks = json.loads(site.trainlane("doctor", "--json", *options, status=status, env=env).stdout)["checks"]
    return [
        (one["check"], one["status"], one["detail"]) for one in checks if one["status"] in ("failed", "fixed")
    ]


def install(site):
    return {change["action"] for change in json.loads(site.trainlane("install", "--json").stdout)["changes"]}


def test_install_closes_what_doctor_finds_and_is_idempotent(site):
    assert {check for check, *_ in doctor(site, status=1)} == {"install"}
    assert install(site) == {"created"}
    assert install(site) == {"unchanged"}
    assert doctor(site, status=0) == doctor(site, status=0, env={"ARGO_SERVER": None}) == []

    site.kubectl("patch", "role", "trainlane", "--type=json", "-p", '[{"op": "remove", "path": "/rules/0"}]')
    assert [detail for *_, detail in doctor(site, status=1)] == [
        "Role trainlane does not match this version and cluster file"
    ]
    assert install(site) == {"unchanged", "updated"}
    assert doctor(site, status=0) == []


def test_the_printed_yaml_is_the_same_installation(site):
    site.kubectl("apply", "--filename=-", stdin=site.trainlane("install", "--print").stdout)
    assert doctor(site, status=0) == []


def test_each_gap_is_named(site):
    site.write_cluster(
        volume={"claim": "typo"},
        secrets={"hub": "absent"},
        store="s3://no-such-bucket/x",
        accelerators={"cpu": {"kind": "trainjob"}},
    )
    site.trainlane("install")
    served = "trainjobs" in site.kubectl("api-resources", "--output=name")
    expected = ["volume", "secrets", *([] if served else ["operators"]), "store"]
    assert [check for check, *_ in doctor(site, status=1)] == expected

    site.write_cluster(namespace="absent")
    assert doctor(site, status=1)[0][:2] == ("cluster", "failed")
    assert "kubectl create namespace absent" in site.trainlane("install", status=1).stderr


def test_fix_removes_an_orphan_and_nothing_else(site):
    site.trainlane("install")
    container = {"name": "main", "image": site.rig.busybox_image}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    labels = {"trainlane/owner": "a-workflow-that-is-gone", "trainlane/job": "orphan", "trainlane/run": "old"}
    for metadata in ({"name": "orphan", "labels": labels}, {"name": "a-colleagues"}):
        site.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    ((check, _, detail),) = doctor(site, status=1)
    assert (check, len(site.get("pods"))) == ("orphans", 2)
    assert "Pod orphan of the run old" in detail
    assert doctor(site, "--fix", status=0) == [("orphans", "fixed", detail)]
    site.rig.wait_for(
        lambda: [pod["metadata"]["name"] for pod in site.get("pods")] == ["a-colleagues"], "it to go"
    )


def test_init_writes_a_file_that_install_and_doctor_accept(site):
    site.trainlane("init", "--cluster", "found", "--namespace", site.namespace)
    found = yaml.safe_load((site.folder / ".config/trainlane/clusters/found.yaml").read_text())
    assert (found["volume"], found["argo"]["server"]) == ({"claim": site.claim}, site.rig.argo_url)
    assert "ppu-810e" in found["accelerators"]
    site.trainlane("install", "--cluster", "found")
    assert doctor(site, "--cluster", "found", status=0) == []


def test_a_restricted_namespace_admits_steps_and_jobs_once_the_cluster_file_says_so(site):
    site.kubectl("label", "namespace", site.namespace, "pod-security.kubernetes.io/enforce=restricted")
    site.trainlane("install")
    assert [check for check, *_ in doctor(site, status=1)] == ["security"]

    site.write_cluster(pod_security="restricted", accelerators={"cpu": {"patch": ...}})  # no host path
    site.trainlane("install")
    assert doctor(site, status=0) == []
    job = {"image": site.rig.job_image, "run": "test $(id -u) = 65532"}
    (site.folder / "confined.yaml").write_text(yaml.safe_dump({"name": "confined", "jobs": {"train": job}}))
    site.trainlane("submit", "confined.yaml", "--wait")
