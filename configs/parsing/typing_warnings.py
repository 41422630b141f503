"""Warns of a pipeline file that is valid YAML, but probably does not mean what its author typed."""

import re
from collections.abc import Iterator
from itertools import pairwise

from trainlane.configs.credentials import credential_in
from trainlane.configs.parsing.yaml_file import Document, Scalar
from trainlane.configs.parsing.yaml_hints import CURLY_QUOTES, name_character
from trainlane.configs.problems import KeyPath, Problem, variable_name

CREDENTIAL_ADVICE = (
    "looks like a token or password, which would be stored with every run and shown in reports; "
    "remove it, and list its variable under the job's `secrets`"
)
_VARIABLES = ("env", "params")
_AS_LIST = "for several, write a list as in [1, 2, 4]; for one, put it in quotes"
_AS_BLOCK = "write `run: |`, and the command on the lines below"
_NUMBER = r"[-+]?\d[\d.]*(?:e-?\d+)?"
_QUOTED_IN_SHELL = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*""", re.DOTALL)


def typing_warnings(document: Document) -> list[str]:
    """Return the warnings, each with its file and line. None quotes a value, which may be a password."""
    problems = (
        Problem(path, message, f"{document.name}:{scalar.line}")
        for path, scalar in document.scalars.items()
        for message in _warnings(document, path, scalar)
    )
    return [str(problem) for problem in problems]


def _warnings(document: Document, path: KeyPath, scalar: Scalar) -> Iterator[str]:
    axis = _axis_of(path)
    is_variable = len(path) > 1 and path[-2] in _VARIABLES
    if (is_variable or path[:1] == ("sweep",)) and credential_in(variable_name(path), scalar.text):
        yield CREDENTIAL_ADVICE
    if path[-1:] == ("run",) and not is_variable:
        yield from _command_warnings(scalar)
    elif scalar.style:
        return
    elif scalar.text.startswith(tuple(CURLY_QUOTES)) and (
        scalar.text.endswith(tuple(CURLY_QUOTES)) or isinstance(path[-1], int)
    ):
        yield f"has {name_character(scalar.text[0])}, which stays in the value; type \" or ' around it"
    elif axis:
        yield from _axis_warnings(scalar.text, is_alone=(*axis, 1) not in document.lines)
    elif isinstance(path[-1], int) and (comma := re.search(r"[!-~] ?([，、]) ?[!-~]", scalar.text)):
        yield f"has {name_character(comma[1])}, so it is one item; type `,` between items"
    elif is_variable and re.fullmatch(r"[\d.．eE-]+", scalar.text) and not scalar.text.isascii():
        yield "is a number in full-width characters, which a command cannot read; type it in ASCII"
    elif is_variable and re.match(r" #\d", scalar.after):
        yield "is cut at ` #`, which starts a comment; to keep the rest, put the value in quotes"


def _axis_of(path: KeyPath) -> KeyPath | None:
    """Return the path of the sweep axis that this value is, or is an item of."""
    match path:
        case ("sweep", "grid", _) | ("sweep", "grid", _, int()):
            return path[:3]
    return None


def _axis_warnings(text: str, is_alone: bool) -> Iterator[str]:
    if found := re.search(r"^[【［（]|[，、；]", text):
        yield f"has {name_character(found[0])}, so it is one value; {_AS_LIST}"
    elif is_alone and (found := re.search("[,;]", text)):
        yield f"is one value, since `{found[0]}` does not make a list here; {_AS_LIST}"
    elif re.fullmatch(rf"{_NUMBER}(?:\s+-?\s*{_NUMBER})+", text[:200]) and is_alone:
        yield f"is one value, since spaces do not make a list; {_AS_LIST}"
    elif re.fullmatch(r"[\d.．eE-]+", text) and not text.isascii():
        yield "is a number in full-width characters, which a command cannot read; type it in ASCII"


def _command_warnings(scalar: Scalar) -> Iterator[str]:
    lines = [line.strip() for line in scalar.source]
    unquoted = _QUOTED_IN_SHELL.sub("", scalar.text)
    if scalar.style == ">":
        if sum(line.endswith("\\") for line in lines) > f"{scalar.text}\n".count("\\\n"):
            yield f"has `>`, which joins the lines, so each backslash escapes a space; {_AS_BLOCK}"
        elif any(
            re.search(r"(?<!\S)#", line) and f"{line} " in scalar.text for line in map(_unquoted, lines[1:])
        ):
            yield f"has `>`, which joins the lines, so a ` #` comments out those after it; {_AS_BLOCK}"
    elif scalar.style != "|" and "\n" not in scalar.text and _joins_commands(lines, scalar.style):
        yield f"has several lines and no `|`, so YAML joins them into one command; {_AS_BLOCK}"
    if not scalar.style and _is_cut(unquoted, scalar.after):
        yield f"is cut at ` #`, which starts a comment; to keep the rest, {_AS_BLOCK}, and quote the #"
    if quote := re.search(rf"(?<![^\s=])[{CURLY_QUOTES}]", unquoted):
        yield f"has {name_character(quote[0])}, which the shell does not take for a quote; type \" or '"


def _unquoted(line: str) -> str:
    """Return a line of a command, or nothing if it has quotes, inside which a # is text."""
    return "" if re.search("""['"].*#""", line) else line


def _joins_commands(lines: list[str], style: str) -> bool:
    """Return whether a line break is lost where it mattered: not before an option, nor at an operator."""
    return any(
        style != '"'
        if before.endswith("\\")
        else not (before.endswith(("&&", "|", ";")) or after.startswith(("-", "&&", "|", ">")))
        for before, after in pairwise(lines)
    )


def _is_cut(unquoted: str, after: str) -> bool:
    """Return whether what YAML took for a comment looks like the rest of the command."""
    if not re.match(r"\s+#", after):
        return False
    has_open_quote = '"' in unquoted or "'" in unquoted
    return has_open_quote or bool(re.match(r"\s#(?:[!-~]|.*(?:&&|\|| --\w|\$[\w{]))", after))
