"""The one sentence, for each way in which ranks can stand still."""

import pytest

from trainlane.analysis.probe.hang import explain_hang
from trainlane.analysis.probe.stacks import NodeStacks

TORCH = "/usr/lib/python3.11/site-packages/torch/"
IN_COLLECTIVE = [
    (f"{TORCH}distributed/distributed_c10d.py", 2900, "all_reduce"),
    ("/code/train.py", 40, "step"),
]
LOADING = [("/usr/lib/python3.11/queue.py", 180, "get"), ("/code/data.py", 88, "load_batch")]


def group(last, waits=True, members=4, name="nccl:0", call="all_reduce", size=8, **more):
    recent = [{"number": last, "name": call, "sizes": [[size]], "dtypes": ["Float"], "done": not waits}]
    members = list(range(members)) if isinstance(members, int) else members
    return {"name": name, "ranks": members, "last": last, "recent": recent, **more}


def rank(*groups, stack=IN_COLLECTIVE, **more):
    return {"in_group": True, "threads": [stack], "groups": groups, **more}


def explain(ranks, per_node=2, silent=()):
    processes = [{"pid": 100 + number, "rank": number, **each} for number, each in enumerate(ranks)]
    nodes = [
        NodeStacks(node=node, host=f"host-{node + 6}", processes=processes[start : start + per_node])
        for node, start in enumerate(range(0, len(processes), per_node))
    ]
    finding = explain_hang([*nodes, *(NodeStacks(node=node, host="lost", answered=False) for node in silent)])
    return finding.message, finding.node, finding.rank


def test_a_missing_rank():
    ranks = [rank(group(31, members=16))] * 16
    ranks[5] = rank(group(30, waits=False, members=16), stack=LOADING)
    assert explain(ranks, per_node=4) == (
        "rank 5 (node 1, host-7) never entered all_reduce 31; it is in `load_batch`, data.py:88. "
        "The other 15 ranks wait there.",
        1,
        5,
    )


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (rank(stack=[], ended=True), "never entered all_reduce 31; it has exited."),
        (rank(stack=[], state="T"), "is not seen in all_reduce 31; it is stopped by a signal."),
        (rank(stack=LOADING), "is not seen in all_reduce 31; it is in `load_batch`"),
        (
            rank(stack=LOADING, in_group=False, local_rank=1),
            "never entered all_reduce 31; it is in `load_batch`",
        ),
    ],
)
def test_a_rank_that_has_no_record(odd, said):
    message, _, blamed = explain([rank(group(31))] * 3 + [odd])
    assert said in message
    assert blamed == 3


@pytest.mark.parametrize(
    ("odd", "theirs", "usual"),
    [
        ({"call": "broadcast"}, "broadcast", "all_reduce"),
        ({"size": 9}, "all_reduce of Float[9]", "all_reduce of Float[8]"),
    ],
)
def test_mismatched_collectives(odd, theirs, usual):
    assert explain([rank(group(7, **odd)), *[rank(group(7))] * 3]) == (
        f"mismatched collectives at number 7: rank 0 (node 0, host-6) called {theirs} and is in `step`, "
        f"train.py:40; ranks 1-3 (nodes 0-1) called {usual} and are in `step`, train.py:40.",
        0,
        0,
    )


def test_all_inside_one_blames_nobody_even_if_an_all_to_alls_sizes_differ():
    assert explain([rank(group(7, call="all_to_all", size=size)) for size in range(4)]) == (
        "all 4 ranks are inside all_to_all 7, and it does not end: suspect the network or a device.",
        None,
        None,
    )


def test_a_rank_that_is_missing_only_because_it_waits_elsewhere_is_not_blamed():
    def pair(last, members, waits=True):
        return group(last, waits, members, name=f"nccl:{members}")

    ranks = [
        rank(pair(5, [0, 1])),
        rank(pair(4, [0, 1], waits=False), pair(9, [1, 2])),
        rank(pair(8, [1, 2], waits=False), stack=LOADING),
    ]
    message, _, blamed = explain(ranks)
    assert message.startswith("rank 2 (node 1, host-7) never entered all_reduce 9; it is in `load_batch`")
    assert blamed == 2


def test_two_ranks_that_wait_for_each_other_in_two_groups():
    first = rank(group(5, members=2), group(2, waits=False, members=2, name="nccl:1"))
    second = rank(group(4, waits=False, members=2), group(3, members=2, name="nccl:1", call="barrier"))
    assert explain([first, second])[0] == (
        "mismatched collectives: rank 1 (node 0, host-6) waits in barrier 3 of one process group and is in "
        "`step`, train.py:40, while rank 0 (node 0, host-6) waits for it in all_reduce 5 of another."
    )


def test_a_node_that_is_gone():
    assert explain([rank(group(31))] * 2, silent=[1]) == (
        "ranks 2-3 give no answer, and ranks 0-1 (node 0, host-6) wait in all_reduce 31. "
        "Node 1, lost does not answer.",
        1,
        2,
    )


def test_two_ranks_in_two_places_with_no_record_are_both_shown_and_neither_blamed():
    assert explain([rank(), rank(stack=LOADING)]) == (
        "rank 0 (node 0, host-6) is in `step`, train.py:40; "
        "rank 1 (node 0, host-6) is in `load_batch`, data.py:88.",
        None,
        None,
    )


def test_an_installed_trainer_is_the_place_where_the_user_has_no_code():
    stack = [
        IN_COLLECTIVE[0],
        ("/opt/site-packages/swift/sft.py", 9, "run"),
        ("/opt/bin/swift", 8, "<module>"),
    ]
    assert explain([rank(stack=stack)])[0] == "rank 0 (node 0, host-6) is in `run`, sft.py:9."


def test_unnamed_collectives_of_different_sizes_are_a_mismatch_and_no_fault_of_the_network():
    message, _, blamed = explain([rank(group(31, call="collective", size=size)) for size in (8, 8, 9, 8)])
    assert message.startswith(
        "mismatched collectives at number 31: rank 2 (node 1, host-7) called collective of Float[9]"
    )
    assert blamed == 2
