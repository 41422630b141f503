"""The main container's command and variables, as `run`, `env` and `secrets`."""

import re
import shlex
from collections.abc import Callable, Mapping
from itertools import accumulate
from pathlib import PurePosixPath

from trainlane.client.importer.draft import Draft
from trainlane.client.importer.models import Tree
from trainlane.configs.credentials import holds_token
from trainlane.configs.resolve.point_checks import PORTABLE_VARIABLES

# The kubelet's own syntax, which it expands before any shell sees it.
_REFERENCE = re.compile(r"\$(\$|\([A-Za-z_]\w*\))")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET = re.compile(
    r"(.*_)?((?<!EOS_)(?<!BOS_)(?<!PAD_)TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET)_KEY(_ID)?)"
)


def is_plain(entry: Tree) -> bool:
    """Return whether a variable is fixed text that a command can export: no secret, and not ours."""
    name, is_text = entry["name"], "valueFrom" not in entry and "$" not in entry.get("value", "")
    return (
        is_text
        and bool(_NAME.fullmatch(name))
        and not _is_secret(name, entry.get("value", ""))
        and name not in PORTABLE_VARIABLES
    )


def take_command(draft: Draft) -> None:
    known = _take_variables(draft)
    declared = {entry["name"] for entry in draft.main["env"]}

    def is_variable(name: str) -> bool:
        """Return whether `$(name)` is a variable, perhaps an operator's, and not a command like `nproc`."""
        return name in declared or name.isupper()

    def script(container: Tree) -> str:
        own = {entry["name"]: entry.get("value", "") for entry in container["env"]}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in own.items())
        return exports + _script(container, known | own, is_variable)

    if draft.commands:
        ends = accumulate(count for count, _ in draft.commands)
        tests = [f"{'el' * bool(n)}if ((NODE_RANK < {end})); then" for n, end in enumerate(ends)]
        parts = zip(
            [*tests[:-1], "else"], (script(container) for _, container in draft.commands), strict=True
        )
        draft.job["run"] = "".join(f"{test}\n{body.rstrip()}\n" for test, body in parts) + "fi\n"
    else:
        draft.job["run"] = _script(draft.main, known, is_variable)
    containers = [container for _, container in draft.commands] or [draft.main]
    if any(_is_script(each) and _could_ignore_a_failure(_words(each)) for each in containers):
        draft.notes.append(
            "`run` stops at the first command that fails, also in a pipe; add `|| true` where one may"
        )
    for key in ("command", "args"):
        draft.main.pop(key, None)


def _words(container: Tree) -> list[str]:
    return [*container.get("command", []), *container.get("args", [])]


def _is_script(container: Tree) -> bool:
    words = _words(container)
    return len(words) == 3 and PurePosixPath(words[0]).name in ("sh", "bash") and words[1] in ("-c", "-ec")


def _could_ignore_a_failure(words: list[str]) -> bool:
    """Return whether a `sh -c` script has a pipe, or goes on after a command other than `cd` or `export`."""
    commands = [part.strip() for part in re.split(r"[;\n]", words[2].replace("\\\n", " ")) if part.strip()]
    goes_on = any(not part.startswith(("cd ", "export ", "#")) for part in commands[:-1])
    stops = words[1] == "-ec" or re.search(r"\bset -\w*e", words[2])
    return (goes_on and not stops) or (" | " in words[2] and "pipefail" not in words[2])


def _script(container: Tree, known: Mapping[str, str], is_variable: Callable[[str], bool]) -> str:
    words = _words(container)
    if not container.get("command"):
        words = [_word(word, known, is_variable) for word in words]
        return " ".join(["<required: the image's own ENTRYPOINT, or its CMD>", *words])
    if _is_script(container):
        return _expand(words[2], known, lambda name: f"${{{name}}}" if is_variable(name) else None)
    return " ".join(_word(word, known, is_variable) for word in words)


def _take_variables(draft: Draft) -> dict[str, str]:
    """Move plain variables to `env` and `secrets`, and return the values of the kubelet's `$(NAME)`."""
    known: dict[str, str] = {}
    env, secrets, left = {}, [], []
    for entry in draft.main.get("env", []):
        name, source = entry["name"], entry.get("valueFrom")
        secret = (source or {}).get("secretKeyRef", {})
        value = _expand(entry.get("value", ""), known, lambda _: None)
        if name in PORTABLE_VARIABLES:
            was = f" ({value})" if value else ""
            draft.notes.append(f"the variable {name}{was} is left out, since trainlane sets it")
        elif secret.get("key") == name and not secret.get("optional") and _NAME.fullmatch(name):
            secrets.append(name)
            draft.cluster.append(f"secrets: {{jobs: {secret.get('name')}}}")
        elif value and _is_secret(name, value) and _NAME.fullmatch(name):
            secrets.append(name)
            draft.notes.append(f"the value of {name} is left out; put it in the Secret under secrets.jobs")
        elif source or not _NAME.fullmatch(name) or _needs_the_kubelet(entry.get("value", ""), known):
            left.append(entry)
        else:
            known[name] = env[name] = value
    draft.main["env"] = left
    draft.job |= {"env": env, "secrets": secrets}
    return known


def _needs_the_kubelet(value: str, known: Mapping[str, str]) -> bool:
    return any(found != "$" and found[1:-1] not in known for found in _REFERENCE.findall(value))


def _expand(text: str, known: Mapping[str, str], other: Callable[[str], str | None]) -> str:
    def replace(found: re.Match[str]) -> str:
        name = found[1][1:-1]
        return "$" if found[1] == "$" else known[name] if name in known else other(name) or found[0]

    return _REFERENCE.sub(replace, text)


def _word(word: str, known: Mapping[str, str], is_variable: Callable[[str], bool]) -> str:
    """Quote one argument for bash. NULs mark its variables meanwhile, since no text can hold one."""
    pieces = _expand(word, known, lambda name: f"\0{name}\0" if is_variable(name) else None).split("\0")
    quoted = [f'"${{{it}}}"' if number % 2 else it and shlex.quote(it) for number, it in enumerate(pieces)]
    return "".join(quoted) or "''"


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET.fullmatch(name)) or holds_token(name, value)
