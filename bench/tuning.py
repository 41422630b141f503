"""How close `tune` gets to the best values, and at what cost, on simulated surfaces: python -m bench.tuning

No device is involved. The surfaces are made up; the search and its rule for ending a trial are trainlane's.
"""

import argparse
import random
from statistics import fmean

from tests.support.simulated_surfaces import KINDS, MAX_TRIALS, NOISE, Surface, search


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=100, help="on each kind of surface")
    parser.add_argument("--first-seed", type=int, default=10_000, help="those below were used to design it")
    arguments = parser.parse_args()
    print(f"Simulated: {NOISE:.0%} noise between trials, at most {MAX_TRIALS} trials.\n")
    print("| Surface | Candidates | Within 2% of the best | Trials | Share of a full grid's time | Largest |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    everything = []
    for kind in KINDS:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.searches)
        outcomes = [search(Surface(kind, seed), random.Random(seed)) for seed in seeds]
        everything += outcomes
        print(row(kind, outcomes))
    print(row("all", everything))


def row(name, outcomes):
    shares = [each.share_of_grid for each in outcomes]
    return (
        f"| {name} | {fmean(each.candidates for each in outcomes):.0f} "
        f"| {fmean(each.of_best >= 0.98 for each in outcomes):.1%} "
        f"| {fmean(each.trials for each in outcomes):.1f} | {fmean(shares):.1%} | {max(shares):.1%} |"
    )


if __name__ == "__main__":
    main()
