"""Against a real MinIO and the real Hugging Face."""

import base64
import hashlib
import json

import anycrc
import pytest

from tests.support.minio import running_minio
from tests.support.staging import MIB, checks_of, noise, read_tree, write_tree
from trainlane.configs.errors import WorkError
from trainlane.configs.schema.inputs import Input
from trainlane.core.storage.open import open_store
from trainlane.steps.staging import api

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as minio:
        minio.client().create_bucket(Bucket="bucket")
        yield minio


@pytest.fixture
def minio(lab, server):
    lab.set(**server.environment)
    return server.client()


def test_what_the_store_uploads_is_staged_unchanged(lab, minio):
    files = {name: name.encode() for name in ["a b+c%20&=?#~*.txt", "数据/文件", *map(str, range(1010))]}
    files |= {"empty": b"", "multipart": noise(17 * MIB)}
    store = open_store("s3://bucket/round trip+")
    folder = write_tree(lab.folder / "source", files)
    store.put_files({name: folder / name for name in files})
    minio.put_object(Bucket="bucket", Key="round trip+/marker/")
    assert store.list("") == sorted(files)
    staged = lab.stage(source="s3://bucket/round trip+")
    assert read_tree(staged.path) == files
    assert (checks_of(staged)["0"], checks_of(staged)["multipart"]) == ("md5", "size")


def test_minio_s_own_checksums_are_used(lab, minio):
    data = noise(9 * MIB)
    sha256 = base64.b64encode(hashlib.sha256(data).digest()).decode()
    crc = base64.b64encode(anycrc.Model("CRC64-NVME").calc(data).to_bytes(8, "big")).decode()
    minio.put_object(Bucket="bucket", Key="sums/sha256", Body=data, ChecksumSHA256=sha256)
    minio.put_object(Bucket="bucket", Key="sums/crc64nvme", Body=data, ChecksumCRC64NVME=crc)
    minio.put_object(Bucket="bucket", Key="sums/md5", Body=data)
    staged = lab.stage(source="s3://bucket/sums")
    assert checks_of(staged) == {name: name for name in ("sha256", "crc64nvme", "md5")}


def test_minio_s_refusals_are_explained(lab, minio):
    lab.set(AWS_SECRET_ACCESS_KEY="wrong")
    with pytest.raises(WorkError, match="wrong or have expired"):
        lab.pin(source="s3://bucket")
    lab.set(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    with pytest.raises(WorkError, match="no right to list it without keys"):
        lab.pin(source="s3://bucket")


def test_a_real_model_is_staged_from_hugging_face(tmp_path):
    spec = Input(source="hf://HuggingFaceTB/SmolLM2-135M-Instruct", include=["*.json", "*.safetensors"])
    site = api.StagingContext(tmp_path)
    staged = api.stage(spec, "models", site, api.pin(spec, "models", site))
    assert len(staged.pin.revision) == 40
    assert (checks_of(staged)["model.safetensors"], checks_of(staged)["config.json"]) == (
        "sha256",
        "git-blob",
    )
    assert json.loads((staged.path / "config.json").read_text())["model_type"] == "llama"
