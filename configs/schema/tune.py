"""A job's `tune`: the values of its params among which to find the fastest."""

import math
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trainlane.configs.schema.conditions import check_condition
from trainlane.configs.schema.fields import Positive, Strict, Text, Texts, Variable, listed

MOST_COMBINATIONS = 2000
FALLBACKS = 2
"""How often a full run that does not fit starts again with the next best values."""


class Tune(Strict):
    """A search for the fastest values of some params, by short trials before the job itself."""

    grid: Annotated[dict[Variable, Annotated[Texts, Field(min_length=1)]], Field(min_length=1)]
    """The values to try for each param."""
    memory: Texts = Field(default_factory=list)
    """The params of `grid` of which each value needs more memory than the one before."""
    where: Annotated[list[Annotated[Text, AfterValidator(check_condition)]], BeforeValidator(listed)] = Field(
        default_factory=list
    )
    """Conditions that a candidate must meet: integer arithmetic and comparisons of params, `NNODES` and
    `NPROC_PER_NODE`."""
    steps: Annotated[Positive, Field(ge=3)] = 30
    """The most training steps of one trial."""
    max_trials: Annotated[Positive, Field(le=100)] = 16
    """The most trials, repeats included."""

    @model_validator(mode="after")
    def _check_grid(self) -> "Tune":
        if unknown := [name for name in self.memory if name not in self.grid]:
            raise ValueError(f"`memory` names {unknown[0]}, which is not in `grid` ({', '.join(self.grid)})")
        for name, values in self.grid.items():
            if len(set(values)) < len(values):
                raise ValueError(f"`grid` has a value of {name} twice; remove one")
        if (count := math.prod(map(len, self.grid.values()))) > MOST_COMBINATIONS:
            raise ValueError(f"`grid` has {count:,} combinations; give at most {MOST_COMBINATIONS:,}")
        return self
