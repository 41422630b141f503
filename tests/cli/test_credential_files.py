"""Credentials in a local folder reach neither the volume nor the Workflow."""

import base64
import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.staging import read_tree, write_tree
from trainlane.configs.errors import InputError
from trainlane.pipelines.packing import pack
from trainlane.pipelines.recipe_index import load_pipeline


def pem(kind, body="QUJD" * 16):
    return f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"


KEY = pem("PRIVATE KEY")
NAMED = (
    ".env .env.local sub/.env.production .netrc .git-credentials .ossutilconfig .aws/credentials kubeconfig"
)
CREDENTIALS = dict.fromkeys(
    [*NAMED.split(), ".ssh/deploy", "id_ed25519", ".cache/huggingface/token"], "dummy"
) | {
    "credentials.json": "dummy",
    ".modelscope/credentials": "dummy",
    "prod.env": "A=1\nexport DB_PASSWORD='correct-horse'\n",
    "login.sh": f"login('hf_{'aB3dE' * 7}')",
    "notes.txt": pem("OPENSSH PRIVATE KEY"),
    "both.pem": pem("CERTIFICATE") + pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"),
    "account.json": json.dumps({"private_key": KEY}),
    "lab.yaml": f"users:\n- user:\n    client-key-data: {base64.b64encode(KEY.encode()).decode()}\n",
}
ORDINARY = (
    ".env.example .env.local.sample credentials.py kubeconfig.py id_ed25519.pub vocab.key nccl.env token"
)
INNOCENT = dict.fromkeys(ORDINARY.split(), "text") | {
    "README.md": f"HF_TOKEN=hf_{'x' * 34} or AKIA{'A1B2C3D4E'}EXAMPLE",
    "train.env": "HF_TOKEN=$HF_TOKEN\nEOS_TOKEN=<|im_end|>\n",
    "hub.py": "API_KEY=read_the_key()\nhf_hub_download(token=token)",
    "corpus.txt": f"hf_{'aB3dE' * 7}" + " word" * 20_000,
    "ca.pem": pem("CERTIFICATE") + pem("PUBLIC KEY"),
    "parse.py": f"HEADING = {KEY.splitlines()[0]!r}\n",
}
PIPELINE = "name: p\njobs: {train: {run: 'true', probe: false}}\n"


@pytest.fixture(autouse=True)
def project(tmp_path):
    write_tree(tmp_path / "src", {name: text.encode() for name, text in (CREDENTIALS | INNOCENT).items()})
    write_tree(tmp_path, {".aws/credentials": b"dummy", "src/.git/config": b""})
    (tmp_path / "src/link").symlink_to(tmp_path / ".aws/credentials")
    (tmp_path / "p.yaml").write_text(PIPELINE + "code: {SRC: ./src}\n")


def packed(overrides=None):
    (folder,) = pack(load_pipeline("p.yaml", overrides=overrides), upload=False).folders.values()
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(folder.data))) as tar:
        return {name.removeprefix("src/") for name in tar.getnames()}


def test_credentials_are_left_out_of_code_and_named():
    for command in ("validate", "run"):
        said = trainlane(command, "p.yaml").stderr
        assert f"private keys: {', '.join(sorted([*CREDENTIALS, 'link']))}. Give a job" in said
    (staged,) = filter(Path.is_dir, Path(".trainlane/code/src").iterdir())
    assert read_tree(staged).keys() == packed() == INNOCENT.keys()


def test_what_the_user_leaves_out_gets_no_warning():
    assert load_pipeline("p.yaml", overrides={"code.SRC.include": "*.py"}).plan.warnings == []


def test_a_dataset_with_a_credential_is_not_packed_until_it_is_excluded():
    Path("p.yaml").write_text(PIPELINE + "datasets: {DATA: ./src}\n")
    with pytest.raises(InputError, match=r"holds credentials.*\.aws/credentials.*`exclude`"):
        packed()
    assert packed({"datasets.DATA.include": "*.txt"}) == {"notes.txt", "corpus.txt"}


def test_a_private_output_stays_private_in_its_copy():
    Path("p.yaml").write_text(PIPELINE.replace("'true'", "'umask 077; touch $OUTPUT_DIR/key'"))
    run = json.loads(trainlane("run", "p.yaml", "--json").stdout)["run"]
    trainlane("cp", run, "train/output/key", "copy")
    assert Path("copy/key").stat().st_mode & 0o077 == 0
