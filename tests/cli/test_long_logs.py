"""`logs` reads in blocks. Where they are cut must not show."""

import json
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.client.runs import log_text
from trainlane.configs.credentials import MAY_ASSIGN_ONE, credential_in
from trainlane.core.quick_search import quick_search

SECRET = "s3cr3t-Passw0rd"
LONG = "[rank1]: " + f'损失 "é" {SECRET} ' * 12_000
LINES = ["", LONG, "[rank0]: a\r", "", "export HF_TOKEN=abcdefghijkl", f"[rank1]: {SECRET}", "no end"]
SHOWN = [line.replace(SECRET, "***").replace("abcdefghijkl", "***") for line in LINES]


@pytest.mark.parametrize("block", [1001, 1 << 17])
def test_lines_of_any_length_come_whole_and_masked(monkeypatch, block):
    monkeypatch.setenv("MINE", SECRET)
    monkeypatch.setattr(log_text, "BLOCK_BYTES", block)
    Path("p.yaml").write_text("name: p\njobs: {t: {run: 'true', secrets: [MINE], probe: false}}")
    trainlane("run", "p.yaml")
    (log,) = Path(".trainlane/runs").glob("*/main/t/attempt-1/node-0.log")
    log.write_bytes("\n".join(LINES).encode())
    run = log.parts[2]

    assert trainlane("logs", run).stdout_bytes.decode().split("\n") == [*SHOWN, ""]
    assert list(json.loads(trainlane("logs", run, "--json").stdout)["logs"].values()) == [SHOWN]
    assert trainlane("logs", run, "--rank", 1).stdout.split("\n") == [SHOWN[1], SHOWN[5], ""]


def test_each_line_has_its_own_encoding():
    blocks = ["显存不足，训练已经停止\n".encode("gbk") + "损失\n".encode()]
    assert "".join(log_text.texts(blocks)) == "显存不足，训练已经停止\n损失\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("my_api_key", "abcdefghij"),
        ("A", "x hf_" + "a" * 30),
        ("A", "é AKIA" + "A" * 16),
        ("A", "postgres://me:pässword1@host"),
        ("A", "-----BEGIN RSA PRIVATE KEY-----\\nabcd"),
    ],
)
def test_the_quick_search_misses_no_credential(name, value):
    assert credential_in(name, value)
    assert quick_search(MAY_ASSIGN_ONE)(f"{name}={value}")
