import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.simulated_surfaces import KINDS, SPACE, Surface, search
from trainlane.analysis.tuning.basis import basis_of
from trainlane.analysis.tuning.search import Search
from trainlane.analysis.tuning.space import Space
from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.tuning import candidates
from trainlane.configs.schema.tune import Tune
from trainlane.core.records.results import Trial


def play(speeds, own=None, most=16, memory=("MBS",)):
    """`speeds` has each micro-batch's: a number, a list for its repeats, or None if it does not fit."""
    tune = Tune(grid={"MBS": list(speeds)}, memory=list(memory))
    job = JobSpec(name="j", run="x", tune=tune, env={"MBS": str(own or next(iter(speeds)))})
    space, trials = Space(tune, list(candidates(job))), []
    while values := Search(space, trials).next_trial(most):
        speed = speeds.get(int(values["MBS"]))
        speed = speed.pop(0) if isinstance(speed, list) else speed
        trials.append(Trial(params=values, outcome="measured" if speed else "does-not-fit", speed=speed))
    return [int(trial.params["MBS"]) for trial in trials], Search(space, trials)


def test_it_climbs_past_a_dip_and_never_runs_what_cannot_fit():
    tried, ended = play({1: 100, 2: 60, 4: 130, 8: None, 16: None, 32: None})
    assert (tried, ended.best({})) == ([1, 2, 4, 8], {"MBS": "4"})
    assert ended.skipped() == [({"MBS": size}, {"MBS": "8"}) for size in ("16", "32")]


def test_own_values_off_the_grid_are_tried_first_and_rule_out_larger_ones():
    assert play({1: 100, 2: 150, 4: None, 8: None}, own=3)[0] == [3, 1, 2]


def test_a_lucky_first_trial_does_not_win():
    tried, ended = play({1: [103, 97, 97], 2: [100, 101, 100], 4: 50})
    assert (tried.count(4), ended.best({})) == (1, {"MBS": "2"})
    assert min(tried.count(1), tried.count(2)) > 1


def test_among_equals_it_takes_the_one_with_memory_to_spare():
    _, ended = play({1: 70, 2: 100, 4: 100.5})
    assert ended.best({}) == {"MBS": "2"}
    assert ended.best({("2",): 60, ("4",): 40}) == {"MBS": "4"}


@given(st.lists(st.none() | st.floats(1e-9, 1e9), min_size=1, max_size=7), st.integers(1, 12), st.booleans())
def test_any_search_ends_in_time_with_values_that_ran(speeds, most, is_memory):
    tried, ended = play(dict(enumerate(speeds, 1)), most=most, memory=["MBS"] * is_memory)
    assert len(tried) <= most
    for index, size in enumerate(tried):
        too_large = [each for each in tried[:index] if not speeds[each - 1]]
        assert not any(size >= each if is_memory else size == each for each in too_large)
    assert not (best := ended.best({})) or (int(best["MBS"]) in tried and speeds[int(best["MBS"]) - 1])


def test_it_comes_close_to_the_best_of_a_hundred_candidates():
    """A few of the searches of `python -m bench.tuning`."""
    outcomes = [search(Surface(kind, seed), random.Random(seed)) for kind in KINDS for seed in (1, 2)]
    assert len(SPACE.candidates) == 99
    assert sum(each.of_best >= 0.98 for each in outcomes) >= 10
    assert max(each.share_of_grid for each in outcomes) <= 0.25


def steps(seconds, samples=None, tokens=None, count=None):
    work = {"samples": samples, "tokens": tokens}
    metrics = {
        "step_time_s": seconds,
        "token_count": count,
        "seq_len": samples and tokens and tokens / samples,
    }
    metrics |= {f"{name}_per_step": value for name, value in work.items()}
    metrics |= {f"{name}_per_s": value and value / seconds for name, value in work.items()}
    return {name: value for name, value in metrics.items() if value}


@pytest.mark.parametrize(
    ("faster", "slower", "unit", "same_work"),
    [
        (steps(1, 8, 800), steps(1.1, 8, 800), "tokens/s", True),
        (steps(1, 8, 800), steps(1.1, 8, 1200), "samples/s", True),  # the second has more padding
        (steps(1, 8, 800, "padded"), steps(2.2, 16, 2400, "padded"), "samples/s", False),
        (steps(2, 8, 2400, "unpadded"), steps(1, 8, 800, "unpadded"), "unpadded tokens/s", False),
        (steps(2, tokens=2400), steps(1, tokens=800), "tokens/s", False),
        (steps(1), steps(2), "steps/s", None),
        ({"output_tokens_per_s": 9}, {"output_tokens_per_s": 8}, "tokens/s", None),
    ],
)
def test_trials_are_compared_by_real_work(faster, slower, unit, same_work):
    basis = basis_of([faster, slower])
    assert (basis.unit, basis.same_work) == (unit, same_work)
    assert basis.speed(faster) > basis.speed(slower)


def test_padded_tokens_of_unlike_steps_cannot_be_compared():
    assert basis_of([steps(1, tokens=800, count="padded"), steps(2, tokens=2400, count="padded")]) is None
