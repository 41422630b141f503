"""Retries calls while the connection to a followed run is down."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from trainlane.configs.errors import TransientError, WorkError

# Long enough for a VPN's new login or an upgrade of the control plane.
TIMEOUT_S = 30 * 60
# For a refusal, which an API server gives for a moment as it starts, and for an address that may be wrong.
SHORT_TIMEOUT_S = 15
SHORTEST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 10.0

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def with_reconnect(call: Callable[[], _T], reached_before: bool = True) -> _T:
    """Call until it works, or until the timeout.

    Only pauses count towards the limits, so the hours for which a laptop's lid was shut do not.
    """
    waited_s, refused_s, pause_s = 0.0, 0.0, SHORTEST_PAUSE_S
    while True:
        try:
            answer = call()
        except WorkError as error:
            lost = isinstance(error, TransientError)
            if not reached_before and (not lost or waited_s >= SHORT_TIMEOUT_S):
                raise
            if waited_s >= TIMEOUT_S or refused_s >= SHORT_TIMEOUT_S:
                raise WorkError(f"{error}; gave up following, but the run goes on") from None
            if not waited_s:
                _log.warning("%s; trying again", error)
            time.sleep(pause_s)
            waited_s, refused_s = waited_s + pause_s, 0 if lost else refused_s + pause_s
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        else:
            if waited_s:
                _log.warning("connected again")
            return answer
