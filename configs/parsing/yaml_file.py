"""YAML that keeps the spelling of its values and the line of each key.

A plain scalar becomes a boolean or an integer only when `to_text` gives the same text back. So `24.10`,
`0010`, `on` and `1e-5` stay text until a model asks for a number.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trainlane.configs.parsing.yaml_hints import lookalike_hint, yaml_error_hint
from trainlane.configs.problems import KeyPath, Problem, ProblemsError
from trainlane.configs.text import UNDECODED, read_text

MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * 1024 * 1024
MAX_DEPTH = 40

_MAX_COMMENT = 200
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class Scalar(NamedTuple):
    """A value as it was typed."""

    text: str
    style: str
    """Its quote, `|` or `>`; empty for a bare value."""
    line: int
    source: list[str]
    """The lines of the file that it lies on, whole."""
    after: str
    """What follows it on its last line."""


@dataclass
class Document:
    name: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    scalars: dict[KeyPath, Scalar] = field(default_factory=dict)
    borrowed: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """For each key that an alias or `<<` brought: the path at which it is written."""
    problems: list[Problem] = field(default_factory=list)
    """Those that did not stop the reading, such as a duplicate key."""

    def locate(self, problem: Problem) -> Problem:
        """Return the problem with its file and line, and with a full-width character that may explain it."""
        if problem.where:
            return problem
        scalar = self.scalars.get(problem.path) or self.scalars.get((*problem.path, 0))
        bare = scalar.text if scalar and not scalar.style and problem.path[-1:] != ("run",) else ""
        hint = lookalike_hint("".join(map(str, problem.path[-1:])) + bare)
        message = f"{problem.message}; it {hint}" if hint else problem.message
        return replace(problem, message=message, where=f"{self.name}:{self.line(problem.path)}")

    def line(self, path: KeyPath) -> int:
        """Return the line of the key, or of the nearest one above it that is written in the file."""
        for _ in range(MAX_DEPTH):  # an anchor may itself hold aliases
            length = next((n for n in range(len(path), 0, -1) if path[:n] in self.borrowed), 0)
            if not length:
                break
            path = (*self.borrowed[path[:length]], *path[length:])
        return next((self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines), 1)

    def refuse(self, problems: list[Problem]) -> None:
        """Raise these and the file's own problems, in the file's order, if there are any."""
        if found := sorted(self.problems + problems, key=lambda problem: self.line(problem.path)):
            raise ProblemsError(map(self.locate, found))


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), str(path))


def parse_document(text: str, name: str) -> Document:
    document = Document(name)
    data = _Reader(text, document).read()
    if not isinstance(data, dict):
        found = "is empty" if data is None else "holds no `key: value` lines"
        raise ProblemsError(
            [Problem((), f"{found}; `trainlane init` writes a file to start from", f"{name}:1")]
        )
    document.data = data
    return document


def parse_value(text: str, name: str) -> Any:
    document = Document(name)
    value = _Reader(text, document).read()
    document.refuse([])
    return value


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=-1)


class _Reader:
    """Builds values from the parser's events, so that limits hold before anything large exists."""

    def __init__(self, text: str, document: Document) -> None:
        self.text, self.is_unicode = text, UNDECODED not in text
        self.lines = _LINE_BREAK.split(text)
        self.document = document
        self.events: Iterator[Any] = yaml.parse(text, _Parser)
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.anchor_paths: dict[str, KeyPath] = {}
        self.anchored_scalars: dict[str, Scalar] = {}
        self.values = self.characters = 0

    def read(self) -> Any:
        found = None
        try:
            for event in self.events:
                if isinstance(event, yaml.NodeEvent) and (value := self._value(event, ())) is not None:
                    if found is not None:
                        raise self._fatal(event, (), "a second document starts here; keep one in each file")
                    found = value
        except (yaml.YAMLError, UnicodeError) as error:
            line, message = yaml_error_hint(error, self.text)
            raise ProblemsError([Problem((), message, f"{self.document.name}:{line}")]) from None
        return found

    def _value(self, event: Any, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._fatal(event, (), _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._fatal(event, path, f"YAML takes {event.tag} for a tag; put the value in quotes")
        values, characters = self.values, self.characters
        self._count(event, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, path)
            typed = self._as_typed(event)
            self._record(path, typed)
            if event.anchor:
                self.anchored_scalars[event.anchor] = typed
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        else:
            value = self._mapping(path)
        if event.anchor:
            self.anchor_paths[event.anchor] = path
            self.anchors[event.anchor] = (value, self.values - values, self.characters - characters)
        return value

    def _alias(self, event: Any, path: KeyPath) -> Any:
        if event.anchor not in self.anchors:
            raise self._fatal(event, path, f"*{event.anchor} names no anchor above it; put text in quotes")
        value, values, characters = self.anchors[event.anchor]
        self._count(event, values, characters)
        if isinstance(value, str):
            self._record(path, self.anchored_scalars[event.anchor])
        for key in value if isinstance(value, dict) else ():
            self.document.borrowed[(*path, key)] = (*self.anchor_paths[event.anchor], key)
        if len(path) + _depth(value) > MAX_DEPTH:
            raise self._fatal(event, (), _TOO_DEEP)
        return value

    def _count(self, event: Any, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise self._fatal(
                event, (), f"holds over {MAX_VALUES:,} values or 4 MiB, with its aliases expanded"
            )

    def _scalar(self, event: Any, path: KeyPath) -> Any:
        text: str = event.value
        if not self.is_unicode and not text.isascii():  # some pairs of GBK bytes are valid UTF-8 too
            self._note(event, path, "is not UTF-8 (GBK, perhaps); save the file as UTF-8")
        if event.style or event.tag:
            return text
        return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text, text)

    def _record(self, path: KeyPath, typed: Scalar) -> None:
        if path:
            self.document.scalars[path] = typed

    def _as_typed(self, event: Any) -> Scalar:
        start, end = event.start_mark, event.end_mark
        source = self.lines[start.line : end.line + bool(end.column)]
        after = source[-1][end.column : end.column + _MAX_COMMENT] if source and end.column else ""
        return Scalar(event.value, event.style or "", start.line + 1, source, after)

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.document.lines[(*path, len(items))] = _line(event)
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        origins: dict[str, KeyPath] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._fatal(event, path, "YAML takes { and [ for a mapping or list; put text in quotes")
            key, here = event.value, (*path, event.value)
            self._scalar(event, here)
            if key in own:
                self._note(
                    event, here, f"is given twice, first on line {self.document.lines[here]}; keep one"
                )
            self.document.lines.setdefault(here, _line(event))
            value = self._value(next(self.events), here)
            if key != "<<" or event.style:
                own[key] = value
                continue
            for number, source in enumerate(value if isinstance(value, list) else [value]):
                if not isinstance(source, dict):
                    raise self._fatal(event, here, "merges only mappings, as in `<<: *defaults`")
                inherited = source | inherited
                written = (*here, number) if isinstance(value, list) else here
                origins = {name: (*written, name) for name in source} | origins
        self.document.borrowed |= {(*path, name): at for name, at in origins.items() if name not in own}
        return inherited | own

    def _problem(self, event: Any, path: KeyPath, message: str) -> Problem:
        return Problem(path, message, f"{self.document.name}:{_line(event)}")

    def _note(self, event: Any, path: KeyPath, message: str) -> None:
        self.document.problems.append(self._problem(event, path, message))

    def _fatal(self, event: Any, path: KeyPath, message: str) -> ProblemsError:
        return ProblemsError([*self.document.problems, self._problem(event, path, message)])
