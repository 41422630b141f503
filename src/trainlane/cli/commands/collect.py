from pathlib import Path
from typing import Any, Literal

import click

from trainlane.analysis.metrics.api import Collected, collect_logs
from trainlane.analysis.metrics.flops import Attention
from trainlane.analysis.metrics.rules import Rules
from trainlane.cli.log_arguments import logs_argument
from trainlane.cli.output import json_option, log, print_json
from trainlane.configs.errors import WorkError
from trainlane.configs.schema.metrics import LOG_FORMATS, METRICS
from trainlane.core.atomic import to_json

_POSITIVE = click.IntRange(1, 2**53)


def _skip(_: click.Context, __: click.Parameter, text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not text.isdecimal() or len(text) > 15:
        raise click.BadParameter(f"{text!r} is neither auto nor a number of records")
    return int(text)


def _patterns(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    for name, equals, regex in parts:
        if not name or not regex:
            raise click.BadParameter(
                rf"{name + equals + regex!r} is not NAME=REGEX, such as 'loss=loss: (\S+)'"
            )
    return {name: regex for name, _equals, regex in parts}


@click.command()
@logs_argument
@click.option("--format", type=click.Choice(["auto", *LOG_FORMATS]), default="auto", help="Detected if auto.")
@click.option(
    "--skip", default="auto", callback=_skip, metavar="N|auto", help="Records of warm-up to leave out."
)
@click.option("--trim", type=click.IntRange(0), default=0, help="Drop this many lowest and highest values.")
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    callback=_patterns,
    metavar="NAME=REGEX",
    help="Read a metric of your own.",
)
@click.option("--tokens-per-step", type=_POSITIVE, metavar="N", help="For the whole job.")
@click.option("--seq-len", type=_POSITIVE, metavar="N", help="Tokens in one sample.")
@click.option("--devices", type=_POSITIVE, metavar="N", help="Devices of the whole job.")
@click.option(
    "--model-config",
    type=click.Path(exists=True, path_type=Path),
    help="config.json or its folder, for TFLOP/s.",
)
@click.option(
    "--peak-tflops", type=click.FloatRange(0, min_open=True), metavar="X", help="Of one device, for MFU."
)
@click.option("--precision", help="What the peak is for; bf16 and fp16 by default.")
@click.option(
    "--attention", type=click.Choice(["causal", "full"]), default="causal", help="FLOPs convention."
)
@click.option("--summary", "summary_only", is_flag=True, help="Leave the step records out.")
@click.option(
    "--csv", "csv_path", type=click.Path(dir_okay=False, path_type=Path), help="Write the step records."
)
@json_option
def command(
    logs: list[Path],
    devices: int | None,
    model_config: Path | None,
    peak_tflops: float | None,
    attention: Attention,
    summary_only: bool,
    csv_path: Path | None,
    as_json: bool,
    **rules: Any,
) -> None:
    """Read metrics from the logs of one training run: one file a node, plain or gzip; - is standard input."""
    if peak_tflops and not model_config:
        raise click.UsageError("--peak-tflops needs --model-config, from which the FLOPs are counted")
    if model_config and model_config.is_dir():
        model_config /= "config.json"
    if csv_path:
        _refuse_to_overwrite(csv_path, [*logs, *filter(None, [model_config])])
    precisions = [rules["precision"]] if rules["precision"] else ["bf16", "fp16"]
    result = collect_logs(
        logs,
        Rules(**rules),
        devices=devices,
        model_config=model_config,
        peak_tflops=dict.fromkeys(precisions, peak_tflops) if peak_tflops else None,
        attention=attention,
    )
    if as_json and summary_only:
        print_json(result.to_dict(with_steps=False))
    elif as_json:
        _print_with_steps(result)
    if result.format is None:
        raise WorkError("; ".join([*result.notes, *(finding.message for finding in result.findings)]))
    if not as_json:
        _print_summary(result)
    for note in result.notes:
        log(f"note: {note}")
    for finding in filter(None, (result.nan_loss, *result.findings)):
        log(f"finding: {finding.kind}: {finding.message}")
    if csv_path:
        _write_csv(result, csv_path)


def _refuse_to_overwrite(target: Path, inputs: list[Path]) -> None:
    if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
        raise click.UsageError(
            f"--csv {target} would overwrite an input; give another name, such as steps.csv"
        )


def _write_csv(result: Collected, path: Path) -> None:
    try:
        result.curve.write_csv(path)
    except OSError as error:
        raise WorkError(f"cannot write {path}: {error.strerror}") from error


def _print_with_steps(result: Collected) -> None:
    """Print the document piece by piece, since its steps may not fit in memory."""
    click.echo(to_json(result.to_dict(with_steps=False)).removesuffix("\n}") + ',\n  "steps": [', nl=False)
    for number, rows in enumerate(result.log.rows()):
        click.echo("," * bool(number) + to_json(rows)[1:-2].replace("\n", "\n  "), nl=False)
    click.echo("\n  ]\n}")


def _print_summary(result: Collected) -> None:
    names = dict.fromkeys([*(name for name in METRICS if name in result.summary), *result.summary])
    width = max(map(len, ["format", *names]))
    click.echo(f"{'format':{width}}  {result.format}")
    for name in names:
        click.echo(f"{name:{width}}  {_shown(name, result.summary[name])}")


def _shown(name: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if name in METRICS and METRICS[name].unit == "ratio":
        return f"{value:.2%}"
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
