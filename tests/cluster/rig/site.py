"""One team's share of the cluster, as its administrator would hand it over: the `site` fixture."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from tests.cluster.rig.handle import Rig
from tests.cluster.rig.layout import NO_METADATA, STATE

PPU = "alibabacloud.com/ppu"


def merge(base: dict, overrides: dict) -> dict:
    """Mappings merge, anything else replaces, and `...` removes a key."""
    merged = dict(base)
    for key, value in overrides.items():
        if value is ...:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value)
        else:
            merged[key] = value
    return merged


def _object(kind: str, name: str, **fields: Any) -> dict:
    return merge({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}, fields)


class Site(ExitStack):
    """A namespace, a ReadWriteMany claim, a storage Secret, a bucket and a cluster file that names them."""

    claim = "volume"
    storage_secret = "storage"

    def __init__(self, rig: Rig, folder: Path, volume_size: str | None = None) -> None:
        super().__init__()
        self.rig = rig
        self.folder = folder
        """The user's working folder, where `trainlane` runs."""
        self.namespace = self.bucket = f"site-{uuid.uuid4().hex[:8]}"
        self.store = f"s3://{self.bucket}/store"
        self.cluster_file = folder / "cluster.yaml"
        on_nodes, self.volume = self._volume(volume_size)
        rig.s3.create_bucket(Bucket=self.bucket)
        self.create(_object("Namespace", self.namespace), *self._storage(on_nodes))
        self.callback(self._delete)
        self.write_cluster()
        rig.wait_for(self._ready, f"the claim and service account of {self.namespace}")

    def _volume(self, size: str | None) -> tuple[Path, Path]:
        if size:
            return self.enter_context(self.rig.tiny_volume(size))
        folder = STATE / "volumes" / self.namespace
        folder.mkdir()
        folder.chmod(0o777)
        if not os.environ.get("TRAINLANE_RIG_KEEP"):
            self.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder, folder

    def _storage(self, folder: Path) -> list[dict]:
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        size = {"storage": "100Gi"}
        volume = {"capacity": size, "hostPath": {"path": str(folder)}}
        claim = {"resources": {"requests": size}, "volumeName": self.namespace}
        writable = {"annotations": {"trainlane/writable": "true"}}  # so `install` need not start a pod to see
        return [
            _object("PersistentVolume", self.namespace, spec=shared | volume),
            _object("PersistentVolumeClaim", self.claim, metadata=writable, spec=shared | claim),
            _object("Secret", self.storage_secret, stringData=self.rig.s3_keys),
        ]

    def _ready(self) -> bool:
        found = {item["kind"]: item for item in self.get("pvc,serviceaccounts")}
        return "ServiceAccount" in found and found["PersistentVolumeClaim"]["status"]["phase"] == "Bound"

    def _delete(self) -> None:
        if not os.environ.get("TRAINLANE_RIG_KEEP"):
            self.rig.kubectl("delete", "--wait=false", f"namespace/{self.namespace}", f"pv/{self.namespace}")

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        return self.rig.kubectl("--namespace", self.namespace, *arguments, stdin=stdin)

    def argo(self, *arguments: object, stdin: str = "") -> str:
        return self.rig.argo("--namespace", self.namespace, *arguments, stdin=stdin)

    def get(self, *arguments: object) -> Any:
        return self.rig.get("--namespace", self.namespace, *arguments)

    def create(self, *objects: dict) -> None:
        self.rig.create(*objects, namespace=self.namespace)

    def use_artifact_repository(self) -> None:
        """Have Argo keep this namespace's artifacts in its bucket, under artifacts/."""
        s3 = {
            "endpoint": self.rig.s3_endpoint.removeprefix("http://"),
            "insecure": True,
            "bucket": self.bucket,
            "keyFormat": "artifacts/{{workflow.name}}/{{pod.name}}",
            "accessKeySecret": {"name": self.storage_secret, "key": "AWS_ACCESS_KEY_ID"},
            "secretKeySecret": {"name": self.storage_secret, "key": "AWS_SECRET_ACCESS_KEY"},
        }
        metadata = {"annotations": {"workflows.argoproj.io/default-artifact-repository": "minio"}}
        data = {"minio": yaml.safe_dump({"s3": s3})}
        self.create(_object("ConfigMap", "artifact-repositories", metadata=metadata, data=data))

    def accelerator(self, **overrides: Any) -> dict:
        """The overrides that fit any profile to these nodes: one device each, on CPU, with PyTorch."""
        torch = str(self.rig.torch)
        mount = {"name": "torch", "mountPath": torch, "readOnly": True}
        pod = {
            "volumes": [{"name": "torch", "hostPath": {"path": torch}}],
            "containers": [{"name": "main", "volumeMounts": [mount]}],
        }
        profile = {
            "devices_per_node": 1,
            "valid_devices": [1],
            "device_type": "cpu",
            "backend": "gloo",
            "kind": "job",
            "image": self.rig.job_image,
            "resources": {"cpu": "50m", "memory": "512Mi", "shm": "64Mi"},
            "multi_node": None,
            "patch": {"spec": pod},
        }
        return merge(profile, overrides)

    def write_cluster(self, **overrides: Any) -> Path:
        """Write the cluster file anew: the defaults with `overrides` merged over them (see `merge`)."""
        endpoints = {"HF_ENDPOINT": self.rig.hub_endpoint, "AWS_ENDPOINT_URL": self.rig.s3_endpoint}
        cluster = {
            "name": "rig",
            "namespace": self.namespace,
            "volume": {"claim": self.claim},
            "image": self.rig.steps_image,
            "secrets": {"storage": self.storage_secret},
            "env": endpoints | NO_METADATA,
            "store": self.store,
            "accelerators": {"cpu": self.accelerator(), "ppu-810e": self.accelerator()},
        }
        self.cluster_file.write_text(yaml.safe_dump(merge(cluster, overrides), sort_keys=False))
        return self.cluster_file

    def start(self, *arguments: object, env: dict[str, str | None] | None = None) -> subprocess.Popen[str]:
        """Start the real command line; a None in `env` unsets a variable. It is killed with the site."""
        ours = {"TRAINLANE_CLUSTER": str(self.cluster_file), "XDG_CONFIG_HOME": str(self.folder / ".config")}
        process = subprocess.Popen(
            [Path(sys.executable).with_name("trainlane"), *map(str, arguments)],
            cwd=self.folder,
            env={
                name: value for name, value in (os.environ | ours | (env or {})).items() if value is not None
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def trainlane(
        self,
        *arguments: object,
        status: int | None = 0,
        env: dict[str, str | None] | None = None,
        timeout: float = 600,
    ) -> subprocess.CompletedProcess[str]:
        """Run the real command line to its end, and require the exit `status` unless that is None."""
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=timeout)
        if status not in (None, process.returncode):
            command = " ".join(map(str, arguments))
            raise AssertionError(
                f"`trainlane {command}` gave {process.returncode}, not {status}:\n{stdout}{stderr}"
            )
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def describe(self) -> str:
        """What a person would look at first after a failure."""
        parts = [self.kubectl("get", "workflows,jobs,pods", "--output=wide")]
        parts.append(self.kubectl("get", "events", "--field-selector=type=Warning"))
        for pod in self.get("pods")[:20]:
            name = pod["metadata"]["name"]
            for container in pod["status"].get("containerStatuses", []):
                if container["name"] != "wait" and "waiting" not in container["state"]:
                    parts.append(f"--- {name}\n" + self.kubectl("logs", name, container["name"], "--tail=25"))
        return "\n".join(parts)
