"""Whether two runs measured a metric in the same way. Where they did not, a series starts a new level."""

from collections.abc import Mapping

from trainlane.configs.schema.metrics import rests_on_tokens


def measured_alike(metric: str, earlier: Mapping[str, str], later: Mapping[str, str]) -> bool:
    """Compare two results' `sources`. An earlier release stored none, and had no hook."""
    if metric in ("loss", "first_loss"):
        figure = "loss"
    elif rests_on_tokens(metric):
        figure = "tokens_per_s"
    elif metric.startswith(("step_time", "samples_per_s")):
        figure = "step_time_s"
    else:
        return True
    # Tokens/s that a log gave as a mean follow the hook's step time too.
    figures = [figure, *(["step_time_s"] if figure == "tokens_per_s" else [])]
    pairs = ({earlier.get(name), later.get(name)} for name in figures)
    return all(len(pair) == 1 or (None in pair and "hook" not in pair) for pair in pairs)
