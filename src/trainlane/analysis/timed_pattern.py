"""A user's regular expression, with a time limit.

One that backtracks can take years on a short line, and Python's `re` cannot be stopped even by Ctrl-C.
"""

import time
from collections.abc import Iterable, Iterator

_LINE_LIMIT_S = 2.0
_LIMIT_S_PER_CHARACTER = (
    1e-5  # for many lines that are each a little slow; some hundred times a usual pattern's
)


class TimedPattern:
    def __init__(self, source: str) -> None:
        import regex  # takes as long to load as a small log takes to read

        self.source = source
        self._regex = regex.compile(source)
        self._allowance_s = 2 * _LINE_LIMIT_S
        self.timed_out = False

    def first_groups(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Yield the index of each line that matches, with its first group. It stops for good at the limit."""
        deadline = time.thread_time() + self._allowance_s
        try:
            for index, line in enumerate(() if self.timed_out else lines):
                if found := self._regex.search(line, timeout=_LINE_LIMIT_S):
                    yield index, (found[1] or "") if self._regex.groups else ""
                deadline += len(line) * _LIMIT_S_PER_CHARACTER
                if not index % 4 and time.thread_time() > deadline:
                    raise TimeoutError
        except TimeoutError:
            self.timed_out = True
        self._allowance_s = min(deadline - time.thread_time(), 2 * _LINE_LIMIT_S)
