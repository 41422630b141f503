"""Which files of a local folder belong to it, for staging and for packing alike."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError
from trainlane.configs.text import UNDECODED, decode_file
from trainlane.core.storage.credential_files import has_credential_name, holds_credential
from trainlane.core.storage.paths import SYNC_FOLDER

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    from trainlane.configs.schema.inputs import Section

NEVER_STAGED = frozenset({".git", ".trainlane", SYNC_FOLDER})
Rules = tuple[tuple[Path, "GitIgnoreSpec"], ...]


def local_files(folder: Path, kind: Section = "code") -> list[Path]:
    """Return the folder's files as sorted, absolute paths. Links are followed; a file stands for itself.

    The .gitignore files inside the folder always count. Those above it count only for code: a repository that
    ignores `*.safetensors` does not mean its model folder to be staged without weights.
    """
    return files_and_credentials(folder, kind)[0]


def files_and_credentials(folder: Path, kind: Section) -> tuple[list[Path], list[Path]]:
    """Return the folder's files, and the credentials that are left out of them. Data loses only `.env`."""
    folder = Path(os.path.normpath(folder.absolute()))
    if folder.is_file():
        return [folder], []
    files: list[Path] = []
    credentials: list[Path] = []
    for file in sorted(walk(folder, _inherited_rules(folder) if kind == "code" else ())):
        in_code = kind == "code" and (has_credential_name(file, folder) or holds_credential(file))
        (credentials if in_code or file.name == ".env" else files).append(file)
    return files, credentials


def walk(folder: Path, rules: Rules | None, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files below `folder`. With None for `rules`, nothing is left out."""
    try:
        real = folder.resolve()
        if real in above:
            raise InputError(f"the link {folder} leads back to a folder above it; remove or ignore it")
        with os.scandir(folder) as scan:
            children = list(scan)
        rules = None if rules is None else (*rules, *_rules_in(folder))
        for child in children:
            path, is_folder = Path(child.path), child.is_dir()
            if rules is not None and _ignored(path, is_folder, rules):
                continue
            if is_folder:
                yield from walk(path, rules, (*above, real))
            elif child.is_file():
                yield path
            elif not path.exists():
                raise InputError(f"the link {path} leads nowhere; remove or ignore it")
    except OSError as error:
        raise InputError(f"cannot read {error.filename or folder}: {error.strerror}") from None


def _ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    if path.name in NEVER_STAGED or (path.name == ".env" and not path.is_file()):  # a virtual environment
        return True
    for base, spec in reversed(rules):
        ignored = spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
        if ignored is not None:
            return ignored
    return False


def _inherited_rules(folder: Path) -> Rules:
    """Return the rules of the folders above, from the repository's top; none if they ignore this one."""
    chain = [folder, *folder.parents]
    top = next((depth for depth, place in enumerate(chain) if (place / ".git").exists()), 0)
    rules: Rules = ()
    for depth in range(top, 0, -1):
        rules = (*rules, *_rules_in(chain[depth]))
        if _ignored(chain[depth - 1], True, rules):
            return ()
    return rules


def _rules_in(folder: Path) -> Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return ()
    from pathspec import GitIgnoreSpec

    lines = [line for line in decode_file(file.read_bytes()).splitlines() if _is_pattern(line)]
    if any(UNDECODED in line and not line.startswith("#") for line in lines):
        raise InputError(f"{file}: a pattern is not UTF-8 (GBK, perhaps); save the file as UTF-8")
    return ((folder, GitIgnoreSpec.from_lines(lines)),)


def _is_pattern(line: str) -> bool:
    """Return whether the line is well formed. git skips one that is not, where pathspec raises."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
