"""Where a job's numbers part, its first NaN and its set-up, as sentences, a table and a chart."""

import math
from collections.abc import Sequence

from trainlane.analysis.report.explain_hint import steps_to_check
from trainlane.analysis.report.palette import HUES
from trainlane.analysis.report.svg import Chart, Line, line_chart
from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.environment import shown_values
from trainlane.analysis.runs.formatting import backquoted, one_line
from trainlane.core.records.explanation import FirstNonfinite, LayerError, Numbers, SetupDifference
from trainlane.probe.layout import TRACED_STEPS

_SETTINGS_SHOWN = 8
_ROWS = 8
_LONGEST_NOTE = 400
_LABELS, _LONGEST_LABEL = 4, 16
_SMALLEST_DRAWN = 1e-7
_VERDICTS = {
    "data": "{name} gets other data than {baseline}: an input of {module} differs{by}.",
    "weights": "{name} starts from other weights than {baseline}, first in {module}{by}.",
    "randomness": "{name} draws other random numbers than {baseline}, first in {module}. That is no fault: "
    "to compare the layers, turn dropout off.",
    "forward": "The numbers of {name} part from those of {baseline} in the forward pass{at}{by}.",
    "backward": "The forward pass of {name} agrees with that of {baseline}. Its gradients part{at}{by}.",
    "same": "In the first forward and backward pass, no module of {name} differs from {baseline} by more "
    "than rounding explains{most}. If the loss differs, look at the optimizer, the exchange of gradients "
    "and later batches.",
    "unknown": "It is not known whether the numbers of {name} part from those of {baseline}.",
}
_CAUSES = {
    "data": "in the model's inputs",
    "weights": "in the weights of {module}, as they were loaded or as the last update left them",
    "forward": "in the forward pass of {module}, from finite inputs",
    "backward": "in the backward pass of {module}, after a finite forward pass",
    "loss": "in the loss",
}


def numbers_sentence(numbers: Numbers, name: str, baseline: str) -> str:
    module = backquoted(numbers.module or "") + f" on rank {numbers.rank}" * bool(numbers.rank)
    sentence = _VERDICTS[numbers.verdict].format(
        name=name,
        baseline=baseline,
        module=module,
        at=f" at {module}" if numbers.module else "",
        by="" if numbers.error is None else f", by {_percent(numbers.error)}",
        most=f": outputs are at most {_percent(numbers.error)} apart" if numbers.error else "",
    )
    return f"{sentence} {one_line(numbers.note, _LONGEST_NOTE)}" if numbers.note else sentence


def nonfinite_sentence(found: FirstNonfinite, name: str, steps: int) -> str:
    """`steps` is how many the job was explained for."""
    where = _CAUSES[found.cause].format(
        module=backquoted(found.module) if found.module else "the trainer's code"
    )
    sentence = f"The first NaN or infinity of {name} is at step {found.step} on rank {found.rank}, {where}."
    if found.cause == "loss" and found.step > max(steps - TRACED_STEPS, 1):
        enough = steps_to_check(found.step)
        return f"{sentence} The modules of a traced step are not checked: use `--explain-steps {enough}`."
    return sentence


def setup_sentence(differences: Sequence[SetupDifference]) -> str:
    shown = [f"{one_line(it.name)} {' → '.join(map(backquoted, shown_values(it)))}" for it in differences]
    more = f"; and {len(shown) - _SETTINGS_SHOWN} more, which --json lists" * (len(shown) > _SETTINGS_SHOWN)
    return f"The set-up differs: {'; '.join(shown[:_SETTINGS_SHOWN])}{more}."


def layers_table(numbers: Numbers) -> tuple[str, Table]:
    """Show the modules around the one that is named, or else a few from all over the model."""
    layers, named = numbers.layers, _named(numbers)
    start = max(min((named or 0) - _ROWS // 2, len(layers) - _ROWS), 0)
    spread = {at * (len(layers) - 1) // (_ROWS - 1) for at in range(_ROWS)}
    rows = [
        [
            Cell(one_line(layers[at].module, 80), tone="differs" * (at == named)),
            *(Cell(_percent(error), True) for error in (layers[at].forward, layers[at].backward)),
        ]
        for at in (sorted(spread) if named is None else range(start, min(start + _ROWS, len(layers))))
    ]
    return "Relative error of some modules, in the model's order", Table(
        ["Module", "Output", "Gradient"], rows
    )


def layers_chart(numbers: Numbers) -> Chart | None:
    """Draw the errors on a logarithmic scale. Where all are 0 there is nothing to see."""
    layers, named = numbers.layers, _named(numbers)
    if len(layers) < 2 or not any(each.forward or each.backward for each in layers):
        return None
    outputs, gradients = _points([it.forward for it in layers]), _points([it.backward for it in layers])
    blamed = [it for it in (gradients if numbers.verdict == "backward" else outputs) if it[0] == named]
    powers = [power for _, power in (*outputs, *gradients)]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    places = ((2 * at + 1) * len(layers) // (2 * _LABELS) for at in range(_LABELS))
    return line_chart(
        "Relative error by module, in the model's order",
        [
            Line("gradients", gradients, style="median"),
            Line("outputs", outputs, HUES[0]),
            Line(numbers.module or "", blamed, style="limit", dots=True),
        ],
        x_labels=[(at, _label(layers[at])) for at in dict.fromkeys(places)],
        y_range=(min(low, high - 3), high),  # over fewer, ticks would fall between the powers of ten
        y_label=lambda power: f"1e{power:.0f}" if power < -4 else _percent(10**power),
        note="Blue: outputs. Grey: gradients." + " Red: the module named." * bool(blamed),
    )


def _named(numbers: Numbers) -> int | None:
    return next((at for at, each in enumerate(numbers.layers) if each.module == numbers.module), None)


def _points(errors: Sequence[float | None]) -> list[tuple[float, float]]:
    return [(at, math.log10(max(it, _SMALLEST_DRAWN))) for at, it in enumerate(errors) if it is not None]


def _label(layer: LayerError) -> str:
    """Return the block that a module is in, such as `layers.17`."""
    parts = layer.module.split(".")
    first = next((at for at, part in enumerate(parts) if part.isdigit()), None)
    return one_line(
        parts[-1] if first is None else ".".join(parts[max(first - 1, 0) : first + 1]), _LONGEST_LABEL
    )


def _percent(error: float | None) -> str:
    if error is None:
        return "-"
    return f"{float(f'{error * 100:.2g}'):g}%" if error == 0 or error >= 1e-5 else "<0.001%"
