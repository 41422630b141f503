"""One pod's log, read over as many connections as it takes, with no line lost or repeated."""

import re
from collections.abc import Iterator

from trainlane.client.argo.transport import Transport
from trainlane.core import clock

_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d) ?(.*)", re.DOTALL)


class PodLog:
    """Yields the lines of a pod's log that it has not yielded before.

    Kubernetes serves a log from a whole second on, so this counts the lines that it gave of the last second.
    """

    def __init__(self, transport: Transport, workflow: str, pod: str) -> None:
        self._transport, self._workflow, self._pod = transport, workflow, pod
        self._second = ""
        self._given = 0

    def new_lines(self, follow: bool) -> Iterator[str]:
        since = clock.parse(self._second).replace(microsecond=0) if self._second else None
        to_skip, second = self._given, ""
        for line in self._transport.log(self._workflow, self._pod, since, follow):
            if stamped := _STAMPED.fullmatch(line):
                second, line = stamped[1] + stamped[2], stamped[3]
            elif not second:
                continue  # not the container's: the kubelet's notice that the log is gone
            if second > self._second:
                self._second, self._given, to_skip = second, 0, 0
            elif to_skip:
                to_skip -= second == self._second
                continue
            self._given += second == self._second
            yield line
