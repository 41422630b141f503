import gzip
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlane.analysis import log_file
from trainlane.configs.errors import InputError

TEXT = "step 1 损失\nstep 2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, encoding, newline, pack):
    path = tmp_path / "log"
    path.write_bytes(pack(TEXT.replace("\n", newline).encode(encoding)))
    assert log_file.decoded(b"".join(log_file.blocks(path))) == TEXT


@given(st.lists(st.sampled_from([b"ab", b"\n", b"\r", b"\r\n", b"cdefg"])), st.integers(1, 9))
def test_blocks_end_with_lines_and_lose_nothing(tmp_path_factory, pieces, size):
    path = tmp_path_factory.getbasetemp() / "blocks.log"
    path.write_bytes(text := b"".join(pieces))
    with patch.object(log_file, "BLOCK_BYTES", size):
        blocks = list(log_file.blocks(path))
        in_parts = [block for part in log_file.parts(path, 3) for block in log_file.blocks_of(path, part)]
    assert b"".join(blocks) == b"".join(in_parts) == text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    assert all(block.endswith(b"\n") for block in blocks[:-1])


def test_an_endless_line_comes_in_bounded_pieces(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"x" * 5 * log_file.MIB)
    sizes = [len(block) for block in log_file.blocks(path)]
    assert sum(sizes) == 5 * log_file.MIB
    assert max(sizes) <= 2 * log_file.BLOCK_BYTES


def test_of_a_very_long_line_the_part_around_the_marker_is_kept():
    (line,) = log_file.lines_with(b"x" * 10**6 + b"loss=2" + b"y" * 10**6, b"loss=")
    assert b"xloss=2y" in line
    assert len(line) == log_file.LINE_BYTES


def test_a_gzip_stream_that_stops_short_gives_what_it_holds(tmp_path):
    path = tmp_path / "log.gz"
    path.write_bytes(gzip.compress(TEXT.encode())[:-8])
    assert log_file.head(path, 100) == TEXT.encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_tail_of_a_long_log_is_whole_lines(tmp_path, pack):
    path = tmp_path / "log"
    path.write_bytes(pack(b"".join(b"line %07d\n" % number for number in range(100_000))))
    text, whole = log_file.tail(path, 1000)
    assert (text[:5], text[-13:], whole) == (b"line ", b"line 0099999\n", False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"PK\x03\x04....", "compressed with zip"),
        (b"\x1f\x8b" + b"?" * 30, "damaged gzip"),
    ],
)
def test_an_unreadable_log_is_refused_with_the_reason(tmp_path, content, message):
    path = tmp_path / "log"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(log_file.blocks(path))


def test_a_hole_is_skipped_and_a_gzip_of_nothing_else_is_refused(tmp_path):
    (path := tmp_path / "log").write_bytes(bytes(40 * log_file.BLOCK_BYTES) + b"step 1\n")
    text = b"".join(log_file.blocks(path))
    assert text.endswith(b"step 1\n")
    assert len(text) < 2 * log_file.BLOCK_BYTES
    path.write_bytes(gzip.compress(bytes(log_file.MIB)) * 1500)
    with pytest.raises(InputError, match="MiB of NUL bytes"):
        list(log_file.blocks(path))
