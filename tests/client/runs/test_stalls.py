"""When a Workflow that Argo would leave waiting is ended, by a clock that the test turns."""

from itertools import cycle

import pytest

from tests.support.argo_server import pod_node, workflow
from trainlane.client.runs.stalls import Stalls
from trainlane.client.runs.states import run_state
from trainlane.configs.errors import WorkError
from trainlane.core import clock

ABSENT = 'ErrImagePull: failed to resolve reference "r/steps:1": r/steps:1: not found'
NO_ROUTE = 'ErrImagePull: failed to resolve reference "r/steps:1": dial tcp: i/o timeout'
BACK_OFF = 'ImagePullBackOff: Back-off pulling image "r/steps:1"'
QUOTA = 'pods "p" is forbidden: exceeded quota: team'


def state(*steps, phase="Running"):
    nodes = [pod_node("w", name, at, number, message=said) for number, (name, at, said) in enumerate(steps)]
    return run_state(workflow("w", phase, nodes))


def stuck_at(states, stopped=False):
    """Return the second at which it is to be terminated, when these states come in turn, and the watcher."""
    second = 0
    stalls = Stalls(lambda: second)
    for second, each in zip(range(2000), cycle(states)):
        if stalls.is_stuck(each, stopped):
            return second, stalls
    return None, stalls


@pytest.mark.parametrize(
    ("messages", "second"),
    [
        ([ABSENT, BACK_OFF], 15),
        ([NO_ROUTE, BACK_OFF], 90),
        ([NO_ROUTE, "PodInitializing"], None),
        (["PodInitializing"], None),
        ([QUOTA], None),
    ],
)
def test_only_a_pull_that_keeps_failing_ends_a_run(messages, second):
    assert stuck_at([state(("prepare", "Pending", said)) for said in messages])[0] == second


def test_the_run_then_fails_with_the_registrys_answer():
    _, stalls = stuck_at([state(("prepare", "Pending", said)) for said in (ABSENT, BACK_OFF)])
    ended = stalls.explained(state(("prepare", "Failed", "workflow shutdown"), phase="Failed"))
    assert ended.status == "failed"
    assert "r/steps:1: not found; push it with `trainlane image push`" in ended.failure


def test_a_run_that_has_begun_is_never_ended_for_one_nodes_pull():
    assert stuck_at([state(("train", "Running", None), ("collect", "Pending", ABSENT))])[0] is None


@pytest.mark.parametrize(("said", "second"), [(BACK_OFF, 0), (QUOTA, 46), (None, 46)])
def test_a_stop_does_without_an_exit_handler_that_cannot_start(said, second):
    assert stuck_at([state(("prepare", "Failed", None), ("clean-up", "Pending", said))], True)[0] == second


@pytest.mark.parametrize("step", [("train", "Running"), ("clean-up", "Running"), ("train", "Failed")])
def test_a_stop_that_argo_never_finishes_is_an_error(step):
    with pytest.raises(WorkError, match="is told to stop, but has not ended"):
        stuck_at([state((*step, None))], stopped=True)


def test_a_workflow_that_no_controller_takes_says_so_and_can_be_stopped():
    assert run_state(workflow("w", "", created=clock.timestamp())).message is None
    old = workflow("w", "", created="2020-01-01T00:00:00Z")
    assert run_state(old).message.startswith("no Argo controller")
    assert run_state(old | {"spec": {"shutdown": "Stop"}}).status == "stopped"
