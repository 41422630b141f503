"""Every command line in the manual, the examples and the recipes is one that the real commands accept."""

import re
import shlex
from pathlib import Path

import click
import pytest

from scripts import reference
from trainlane.cli.main import LISTED, main

REPOSITORY = Path(__file__).parents[2]
FILES = [
    path
    for pattern in ("*.md", "docs/**/*.md", "examples/*.*", "pipelines/recipes/*.yaml")
    for path in sorted(REPOSITORY.glob(pattern))
    if path != reference.FOLDER / "commands.md"
]
PROGRAM = r"(?:trainlane|hera(?= submit))"


def command_lines(text):
    """Yield what follows the program's name: in code blocks, in comments, and in inline code."""
    block = r"(?ms)^```(\w*)[^\n]*\n(.*?)^```"
    for language, code in re.findall(block, text):
        if language in ("sh", "console"):
            yield from re.findall(rf"(?m)(?:^|^\$ |[|&] ){PROGRAM} (.*)", code.replace("\\\n", " "))
    prose = re.sub(block, "", text)
    yield from re.findall(rf"(?m)^#.*: +{PROGRAM} ([^`\n]*)$", prose)
    for span in re.findall(r"`([^`]+)`", prose):
        if found := re.fullmatch(rf"(?s){PROGRAM}\s(.*)", span):
            yield found[1]
        elif span.partition(" --")[0] in LISTED and " --" in span:
            yield span


def mistake(line):
    """Return why the commands would refuse a line, or None. A word in capitals stands for any value."""
    words = shlex.split(re.split(r" [|>&#]", re.sub(r"\[([^]]*)\]", r"\1", line))[0])
    command = main
    if words[0] not in ("--help", "--version"):
        command = main.get_command(click.Context(main, resilient_parsing=True), words.pop(0))
        if command is None:
            return "no such command"
    if words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    context = click.Context(command)
    options = {flag: option for option in command.get_params(context) for flag in option.opts}
    if words and words[-1] in options and not getattr(options[words[-1]], "is_flag", False):
        words.append("VALUE")  # prose names a flag without its value
    try:
        values, extra, _ = command.make_parser(context).parse_args(words)
        for parameter in command.params:
            value = values.get(parameter.name)
            if isinstance(parameter.type, click.Choice) and isinstance(value, str) and not value.isupper():
                parameter.type.convert(value, parameter, context)
    except click.UsageError as error:
        return error.format_message()
    return f"too many arguments: {extra}" if extra else None


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_the_commands_accept_every_line(path):
    assert {line: why for line in command_lines(path.read_text()) if (why := mistake(line))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "See `trainlane schema profile`.",
        "`trainlane\nschema profile` is wrapped.",
        "```sh\ntrainlane launch x.yaml\n```",
        "```console\n$ cat x | trainlane collect - --sumary\n```",
        "```sh\ntrainlane report RUN \\\n  --format pdf\n```",
        "Try `doctor --repair`.",
        "# Run it: trainlane validate a.yaml b.yaml",
    ],
)
def test_a_wrong_line_is_found(text):
    (line,) = command_lines(text)

    assert mistake(line)
