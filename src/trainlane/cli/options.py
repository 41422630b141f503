"""Arguments that several commands share."""

import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from trainlane.configs.user_dirs import is_yaml

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Cluster

LOCAL_VOLUME = Path(".trainlane")
_GIVEN_CLUSTERS = "trainlane.clusters"
_MOST_TAGS = 20
_LONGEST_NOTE = 400
_EXPLAINS = "trainlane.explain"
_Command = TypeVar("_Command", bound=Callable[..., None])
_CLUSTER_HELP = "A cluster file, or the name of one in your config folder."


def duration(text: str) -> timedelta:
    from trainlane.configs.schema.fields import check_duration, seconds

    return timedelta(0) if text in ("0", "0s", "0d") else timedelta(seconds=seconds(check_duration(text)))


def given_clusters() -> tuple[str, ...]:
    """Return each value of `clusters_option` as it was typed."""
    return tuple(click.get_current_context().meta.get(_GIVEN_CLUSTERS, ()))


def _overrides(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    from trainlane.configs.resolve.overrides import split_assignments

    return split_assignments(given)


def _tags(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    for tag in given:
        if not (re.fullmatch(r"[^\s,]{1,63}", tag) and tag.isprintable()):
            raise click.BadParameter(f"{tag!r} is not a tag: use 1 to 63 characters, with no space or comma")
    if len(set(given)) > _MOST_TAGS:
        raise click.BadParameter(f"give at most {_MOST_TAGS} tags")
    return tuple(dict.fromkeys(given))


def _note(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    note = " ".join((given or "").split())
    if len(note) > _LONGEST_NOTE or not note.isprintable():
        raise click.BadParameter(f"give at most {_LONGEST_NOTE} characters of plain text")
    return note or None


def _explain_steps(context: click.Context, _option: click.Parameter, given: int | None) -> int | None:
    from trainlane.configs.plan import EXPLAIN_STEPS

    return given or (EXPLAIN_STEPS if context.meta.get(_EXPLAINS) else None)


def explain_options(command: _Command) -> _Command:
    """Add `--explain` and `--explain-steps`. The command gets `explain_steps`, None for an ordinary run."""
    steps = click.option(
        "--explain-steps",
        type=click.IntRange(1),
        metavar="N",
        callback=_explain_steps,
        help="Explain, and end each training after N steps, not 12.",
    )
    flag = click.option(
        "--explain",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, _, given: context.meta.update({_EXPLAINS: given}),
        help="Make a short run that finds why a chip is slower, or where its numbers part.",
    )
    return flag(steps(command))


def _cluster(context: click.Context, _option: click.Parameter, given: str | None) -> "Cluster | None":
    from trainlane.configs.loading.cluster_file import load_cluster

    if not context.resilient_parsing:
        return load_cluster(given)
    if given:  # for completion
        context.meta.setdefault(_GIVEN_CLUSTERS, (given,))
    return None


def _clusters(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> "list[Cluster]":
    """Return the clusters given, or else the default one, if there is one."""
    context.meta[_GIVEN_CLUSTERS] = given
    found = (_cluster(context, option, name) for name in dict.fromkeys(given or [""]))
    return [cluster for cluster in found if cluster]


def _complete_file(_context: click.Context, _argument: click.Parameter, typed: str) -> list[str]:
    from trainlane.pipelines.recipe_index import recipe_files

    folder, slash, start = typed.rpartition("/")
    paths = Path(folder + slash).glob(f"{start}*")
    files = [
        folder + slash + path.name for path in paths if path.is_dir() or is_yaml(path) or path.suffix == ".py"
    ]
    return sorted(files) + [name for name in recipe_files() if name.startswith(typed)]


file_argument = click.argument("file", shell_complete=_complete_file)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_overrides,
    help="Override a param, or any key by its dotted path. Repeatable.",
)
tag_option = click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG",
    callback=_tags,
    help="A word to find the run by. Repeatable.",
)
note_option = click.option("--note", metavar="TEXT", callback=_note, help="What the run is for.")
retune_option = click.option(
    "--retune", is_flag=True, help="Search again, where a job's `tune` would reuse an earlier choice."
)
cluster_option = click.option("--cluster", metavar="C", callback=_cluster, help=_CLUSTER_HELP)
clusters_option = click.option(
    "--cluster",
    "clusters",
    metavar="C",
    multiple=True,
    callback=_clusters,
    help=f"{_CLUSTER_HELP} Repeat it for one sweep over several clusters.",
)
