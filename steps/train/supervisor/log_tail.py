"""Showing every node's log as it grows, and passing its lines on."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.redact import mask
from trainlane.steps.train import job_output

# A restarted step shows only the end of what was shown before.
_CATCH_UP_BYTES = 16 * 1024
# Where a log names its format and its total steps.
_HEAD_BYTES = 256 * 1024
_LONGEST_LINE = 64 * 1024
_PROGRESS_BAR_S = 10


@dataclass
class _Log:
    file: job_output.GrowingFile
    unshown: bytes = b""
    unpassed: bytes = b""
    shown_at: float = 0


class LogTailer:
    def __init__(
        self,
        folder: AttemptDir,
        write_line: Callable[[str], None],
        secrets: Sequence[str],
        *,
        prefixed: bool,
        on_output: Callable[[int, bytes], None],
        catch_up_bytes: int = _CATCH_UP_BYTES,
    ) -> None:
        """`on_output` takes a node's rank and its new whole lines."""
        self._folder, self._write_line, self._secrets, self._prefixed = folder, write_line, secrets, prefixed
        self._on_output = on_output
        self._logs: dict[Path, _Log] = {}
        self._read_all(catch_up_bytes)

    def poll(self) -> bool:
        """Show what is new. Returns whether there was any."""
        return self._read_all(job_output.MOST_BYTES_AT_ONCE)

    def finish(self) -> None:
        """Show the rest, last lines without a line feed included."""
        self.poll()
        for log in self._logs.values():
            if log.unshown:
                self._show(log, log.unshown)
                log.unshown = b""

    def _read_all(self, most: int) -> bool:
        grew = False
        for path in self._folder.logs():
            with suppress(OSError):  # a NAS that is unreachable for a moment must not cost the job
                grew |= self._read(self._logs.setdefault(path, _Log(job_output.GrowingFile(path))), most)
        return grew

    def _read(self, log: _Log, most: int) -> bool:
        path, is_first = log.file.path, log.file.offset == 0
        skipped, data = log.file.read_new(most)
        if skipped:
            if is_first:
                with path.open("rb") as file:
                    self._pass_on(log, file.read(min(skipped, _HEAD_BYTES)))
            self._show(log, f"[{skipped:,} bytes are not shown here; see {path.name}]".encode())
            log.unshown = log.unpassed = b""
        self._pass_on(log, data)
        *lines, log.unshown = (log.unshown + data).split(b"\n")
        for line in lines:
            self._show(log, line)
        if data:
            self._shorten(log)
        return bool(skipped or data)

    def _pass_on(self, log: _Log, data: bytes) -> None:
        data = log.unpassed + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        log.unpassed = data[end:][-_LONGEST_LINE:]
        if end and (node := AttemptDir.rank_in(log.file.path.stem)) is not None:
            self._on_output(node, data[:end])

    def _shorten(self, log: _Log) -> None:
        """Show part of a line that does not end: a progress bar's state now and then, or a long start."""
        states, _, latest = log.unshown.rstrip(b"\r").rpartition(b"\r")
        if states:
            log.unshown = log.unshown[len(states) :]
            if time.monotonic() - log.shown_at > _PROGRESS_BAR_S:
                self._show(log, states)
        if len(latest) > 2 * _LONGEST_LINE:
            masked = mask(log.unshown, self._secrets)
            self._show(log, masked[:-_LONGEST_LINE])
            log.unshown = masked[-_LONGEST_LINE:]

    def _show(self, log: _Log, raw: bytes) -> None:
        line = job_output.displayed(mask(raw, self._secrets))
        log.shown_at = time.monotonic()
        self._write_line(f"[{log.file.path.stem}] {line}" if self._prefixed else line)
