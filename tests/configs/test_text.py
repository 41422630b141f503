import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlane.analysis import log_file
from trainlane.analysis.metrics.api import collect_logs
from trainlane.configs.schema.job import Metrics
from trainlane.configs.text import UNDECODED, decode

DIGITS = "[2023-04-18 01:53:05,531] 12/440 ........ 0.8845\n" * 3


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cf"])))
def test_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("text", ["数据", "data/错.txt", "训练集/第一.json", "tee: out.log: 设备上没有空间"])
def test_gbk_is_read(text):
    assert decode(text.encode("gbk")) == text


@given(st.binary())
def test_any_bytes_give_text_that_keeps_its_ascii_start(line):
    assert decode(b"loss 2.5 " + line).startswith("loss 2.5 ")


def test_a_line_that_is_cut_inside_a_character_stays_utf_8():
    assert decode("设备上没有空间".encode()[:-1]) == f"设备上没有空{UNDECODED}"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_log_with_few_letters_and_no_mark_is_read(tmp_path, encoding):
    (tmp_path / "log").write_bytes(DIGITS.encode(encoding))
    assert b"".join(log_file.blocks(tmp_path / "log")).decode() == DIGITS


def test_a_log_that_starts_with_a_hole_is_not_taken_for_utf_32(tmp_path):
    (tmp_path / "log").write_bytes(bytes(4096) + DIGITS.encode())
    assert b"".join(log_file.blocks(tmp_path / "log")).endswith(DIGITS.encode())


def test_one_log_may_mix_encodings():
    block = "损失 1\n".encode() + "\x1b[32m损失 2\x1b[0m".encode("gbk")
    assert log_file.decoded(block) == "损失 1\n损失 2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("pattern", [r"^损失：(\S+)", r"^\D+(\S+)"])
def test_a_users_pattern_reads_a_chinese_log_however_it_was_saved(tmp_path, encoding, pattern):
    (tmp_path / "log").write_text("损失：2.5\n损失：1.5\n", encoding)

    summary = collect_logs([tmp_path / "log"], Metrics(patterns={"loss": pattern})).summary

    assert (summary["first_loss"], summary["loss"]) == (2.5, 1.5)
