"""How close `tune` gets to the best values, and at what cost, on simulated surfaces: python -m bench.tuning

No device is involved. The surfaces are made up; the search and its rule for ending a trial are trainlane's.
"""

import argparse
import random
from statistics import fmean

from tests.support.simulated_surfaces import KINDS, MAX_TRIALS, NOISE, SPACE, Surface, search

HEADER = [
    "Surface",
    "Within 2% of the best",
    "Time, of a full grid's",
    "At most",
    "Of a grid that ends early too",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=100, help="on each kind of surface")
    parser.add_argument("--first-seed", type=int, default=20_000, help="lower ones were used to design it")
    arguments = parser.parse_args()
    print(f"Simulated: {len(SPACE.candidates)} candidates, {NOISE:.0%} noise, at most {MAX_TRIALS} trials.\n")
    print(f"| {' | '.join(HEADER)} |\n| --- |{' ---: |' * (len(HEADER) - 1)}")
    seeds, everything = range(arguments.first_seed, arguments.first_seed + arguments.searches), []
    for kind in KINDS:
        outcomes = [search(Surface(kind, seed), random.Random(seed)) for seed in seeds]
        everything += outcomes
        show(kind, outcomes)
    show("all", everything)


def show(name, outcomes):
    shares = [each.share_of_grid for each in outcomes]
    close = fmean(each.of_best >= 0.98 for each in outcomes)
    figures = close, fmean(shares), max(shares), fmean(each.share_of_all_trials for each in outcomes)
    print(f"| {name.capitalize()} | {' | '.join(f'{each:.0%}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    main()
