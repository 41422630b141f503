"""Made-up speeds and memory needs over a grid of parallel layouts, and `tune`'s search played on them."""

import math
import random
from statistics import fmean
from typing import NamedTuple

from trainlane.analysis.runs.intervals import deviation
from trainlane.analysis.tuning.search import Search
from trainlane.analysis.tuning.space import Space
from trainlane.analysis.tuning.steady import is_steady
from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.tuning import candidates
from trainlane.configs.schema.tune import Tune
from trainlane.core.records.results import Trial

KINDS = (
    "the rules of thumb hold",
    "a small micro-batch is best",
    "one micro-batch has a slow kernel",
    "recomputation can be faster",
    "axes interact at random",
    "each candidate has a quirk of 4%",
)
NOISE, MAX_TRIALS = 0.02, 30
STEP_NOISE, WARM_UP_STEPS = 0.01, 2
START_UP_S, BEST_STEP_S = 60, 10
RECOMPUTE = {"full": (1.33, 0.15), "selective": (1.06, 0.55), "none": (1, 1)}  # time, and activations kept
TUNE = Tune(
    grid={"TP": [1, 2, 4, 8], "PP": [1, 2, 4], "MBS": [1, 2, 4], "RECOMPUTE": list(RECOMPUTE)},
    memory=["MBS", "RECOMPUTE"],
    where=["TP * PP <= 16"],
    max_trials=MAX_TRIALS,
)
JOB = JobSpec(name="train", run="x", tune=TUNE, env={"TP": "4", "PP": "2", "MBS": "1", "RECOMPUTE": "full"})
SPACE = Space(TUNE, list(candidates(JOB)))


class Surface:
    def __init__(self, kind, seed):
        chance = random.Random(f"{kind} {seed}")
        self.kind, self._seed = KINDS.index(kind), seed
        self._half_full = chance.uniform(0.1, 1.5)  # the micro-batch at which kernels reach half their peak
        self._tensor, self._bubble = chance.uniform(0.02, 0.12), chance.uniform(0.005, 0.04)
        self._gradients, self._activations = chance.uniform(0.05, 0.4), chance.uniform(0.2, 1.5)
        self._odd = chance.choice([2, 4]), chance.uniform(1.15, 1.6)
        memory = {each: self._memory(*each) for each in SPACE.candidates}
        limit = sorted(memory.values())[round(len(memory) * chance.uniform(0.5, 0.85))]
        times = {each: self._time(*each) for each in SPACE.candidates if memory[each] <= limit}
        self.step_s = {each: BEST_STEP_S * time / min(times.values()) for each, time in times.items()}

    def _memory(self, tp, pp, mbs, recompute):
        return 4 / int(tp) / int(pp) + self._activations * int(mbs) * RECOMPUTE[recompute][1] / int(tp)

    def _time(self, *values):
        (tp, pp, mbs), (redone, kept) = map(int, values[:3]), RECOMPUTE[values[3]]
        time = redone * (1 + self._half_full * math.sqrt(tp) / mbs / 2) + self._tensor * math.log2(tp)
        time = time * (1 + self._bubble * (pp - 1) * mbs) + self._gradients / tp / pp
        pairs = [(a, values[a], b, values[b]) for a in range(4) for b in range(a)]
        return (
            time
            * (
                lambda: 1,
                lambda: mbs ** (self._half_full / 2 + 0.1),
                lambda: self._odd[1] if mbs == self._odd[0] else 1,
                lambda: 1 + (self._odd[1] - 1) * kept * mbs / math.sqrt(tp),  # as when memory is short
                lambda: math.exp(sum(self._effect(pair, 0.04) for pair in pairs)),
                lambda: math.exp(self._effect(values, 0.04)),
            )[self.kind]()
        )

    def _effect(self, key, size):
        return random.Random(f"{self._seed} {key}").gauss(0, size)

    def trial(self, candidate, chance):
        """Returns the trial and its seconds. It runs out of memory in its first step."""
        params = SPACE.values(candidate)
        if candidate not in self.step_s:
            return Trial(params=params, outcome="does-not-fit"), START_UP_S + BEST_STEP_S
        level, times = self.step_s[candidate] * chance.gauss(1, NOISE), []
        while len(times) < TUNE.steps - WARM_UP_STEPS:
            times.append(level * chance.gauss(1, STEP_NOISE))
            if is_steady(len(times), deviation(times) / fmean(times)):
                break
        seconds = START_UP_S + WARM_UP_STEPS * level + sum(times)
        return Trial(params=params, outcome="measured", speed=1 / fmean(times)), seconds

    def grid_s(self):
        """What a sweep of all candidates takes, with `max_steps` at the most steps of a trial."""
        runs = (TUNE.steps * self.step_s[it] if it in self.step_s else BEST_STEP_S for it in SPACE.candidates)
        return sum(START_UP_S + seconds for seconds in runs)


class Outcome(NamedTuple):
    of_best: float
    share_of_grid: float
    share_of_all_trials: float
    """Of a grid whose points also end when they are steady."""


def search(surface, chance):
    trials, spent_s = [], 0
    while values := Search(SPACE, trials).next_trial(MAX_TRIALS):
        trial, seconds = surface.trial(SPACE.candidate(values), chance)
        trials.append(trial)
        spent_s += seconds
    best = Search(SPACE, trials).best({})
    of_best = BEST_STEP_S / surface.step_s[SPACE.candidate(best)] if best else 0
    all_s = sum(surface.trial(each, chance)[1] for each in SPACE.candidates)
    return Outcome(of_best, spent_s / surface.grid_s(), spent_s / all_s)
