"""Fill the folder that the hub serves: a model's files in ORG/NAME/, its listing in ORG/NAME.json."""

import hashlib
import json
import random
from pathlib import Path

from tests.cluster.rig.layout import HUB, TORCH, call

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_MODEL = "rig/tiny"
TINY_FILES = {
    "README.md": b"A made-up model for tests of staging. It cannot be loaded.\n",
    "config.json": b'{"model_type": "made-up"}\n',
    "model.safetensors": random.Random(0).randbytes(256 * 1024),
    "extra/vocab.txt": b"one\ntwo\n",
}
DESCRIPTION = (REAL_MODEL, TINY_MODEL, list(TINY_FILES))
LFS_SUFFIXES = (".safetensors", ".bin")

_DOWNLOAD = """
import shutil, sys
from huggingface_hub import hf_hub_download, list_repo_files, model_info

repo, folder = sys.argv[1:]
commit = model_info(repo).sha
for name in list_repo_files(repo):  # snapshot_download lists by commit, which some mirrors cannot do
    if not name.startswith(("onnx/", "runs/")):
        hf_hub_download(repo, name, local_dir=folder)
shutil.rmtree(f"{folder}/.cache")
print(commit)
"""


def fill_hub() -> None:
    commit = call(TORCH / "bin/python", "-c", _DOWNLOAD, REAL_MODEL, HUB / REAL_MODEL).split()[-1]
    _index(REAL_MODEL, commit)
    for name, content in TINY_FILES.items():
        (HUB / TINY_MODEL / name).parent.mkdir(parents=True, exist_ok=True)
        (HUB / TINY_MODEL / name).write_bytes(content)
    _index(TINY_MODEL, hashlib.sha1(repr(TINY_FILES).encode()).hexdigest())


def _index(repo: str, commit: str) -> None:
    folder = HUB / repo
    entries = []
    for path in sorted(folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
        entries.append({"path": path.relative_to(folder).as_posix(), **_describe(path)})
    (HUB / f"{repo}.json").write_text(json.dumps({"sha": commit, "tree": entries}))


def _describe(path: Path) -> dict[str, object]:
    """An entry of the tree. As on Hugging Face, the `oid` of a large file is that of its LFS pointer."""
    if path.is_dir():
        return {"type": "directory", "size": 0, "oid": _git_oid(path.name.encode())}
    content = path.read_bytes()
    if path.suffix not in LFS_SUFFIXES:
        return {"type": "file", "size": len(content), "oid": _git_oid(content)}
    sha256 = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(content)}\n"
    lfs = {"oid": sha256, "size": len(content), "pointerSize": len(pointer)}
    return {"type": "file", "size": len(content), "oid": _git_oid(pointer.encode()), "lfs": lfs}


def _git_oid(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
