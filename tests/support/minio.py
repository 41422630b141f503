"""A real MinIO on loopback. Tests that use it are marked `real`."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import trustme
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY_ID, SECRET = "dummy-key-id", "dummy-secret"


@dataclass
class Minio:
    port: int
    authority: Path | None = None
    """With TLS, the certificate of the authority that issued the server's."""

    @property
    def endpoint(self) -> str:
        return f"http{'s' if self.authority else ''}://127.0.0.1:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        trusted = dict.fromkeys(("SSL_CERT_FILE", "AWS_CA_BUNDLE"), str(self.authority))
        return {
            **(trusted if self.authority else {}),
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ALIBABA_CLOUD_ECS_METADATA_DISABLED": "true",
        }

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            verify=self.authority and str(self.authority),
            config=Config(request_checksum_calculation="when_required", retries={"total_max_attempts": 1}),
        )


@contextmanager
def running_minio(folder: Path, tls: bool = False) -> Iterator[Minio]:
    program = shutil.which("minio")
    if not program:
        raise RuntimeError("minio is not on PATH")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        minio = Minio(probe.getsockname()[1], _issue_certificate(folder / "certs") if tls else None)
    settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
    environment = {**os.environ, **{f"MINIO_{name}": value for name, value in settings.items()}}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{minio.port}"]
    command += ["--certs-dir", str(folder / "certs"), str(folder / "data")]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            _wait_for(minio, server)
            yield minio
        finally:
            server.kill()


def _issue_certificate(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "public.crt")
    issued.private_key_pem.write_to_path(folder / "private.key")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return folder / "ca.pem"


def _wait_for(minio: Minio, server: subprocess.Popen) -> None:
    client, deadline = minio.client(), time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client.list_buckets()
            return
        except (BotoCoreError, ClientError):
            time.sleep(0.2)
    raise RuntimeError("minio did not start")
