"""The one pure function from a bundle to a plan. `validate`, `render` and the prepare step all call it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from trainlane.configs.merge import merge
from trainlane.configs.parsing.validation import check
from trainlane.configs.plan import Bundle, Plan, Point
from trainlane.configs.problems import Problem, ProblemsError, suggest
from trainlane.configs.resolve.explained import explained
from trainlane.configs.resolve.job_graph import job_graph
from trainlane.configs.resolve.overrides import (
    POINT_KEYS,
    Keys,
    Layer,
    apply_layer,
    attribute_to_layer,
    keys_of,
    mapping,
    nest,
    parse_override,
)
from trainlane.configs.resolve.point_resolver import PointResolver
from trainlane.configs.resolve.sweep import (
    MAX_JOB_RUNS,
    Combination,
    as_text,
    axis_name,
    baseline_problems,
    combinations,
)
from trainlane.configs.schema.fields import keeps_series
from trainlane.configs.schema.pipeline import Pipeline, Sweep

_MAX_POINT_ID = 40


def resolve(bundle: Bundle, overrides: Mapping[str, str] | None = None) -> Plan:
    """Return a bundle's plan, or raise ProblemsError with every mistake.

    `overrides` win over the bundle's.
    """
    if (jobs := len(mapping(bundle.pipeline.get("jobs")))) > MAX_JOB_RUNS:
        raise ProblemsError([Problem(("jobs",), f"has {jobs:,}; a run holds at most {MAX_JOB_RUNS:,} jobs")])
    given = {name: text for name, text in bundle.overrides.items() if name not in bundle.amended}
    given |= {**bundle.amended, **(overrides or {})}
    settings, problems = _read_overrides(given, bundle.pipeline)
    pinned = {keys: value for keys, value in settings.items() if keys[0] in POINT_KEYS}
    flags = [Layer(nest(keys, value), flag=f"--set {axis_name(keys)}") for keys, value in settings.items()]
    whole_run = [flag for flag in flags if flag.data.keys().isdisjoint(POINT_KEYS)]
    flags = [flag for flag in flags if flag not in whole_run]
    document = reduce(apply_layer, (flag.data for flag in whole_run), bundle.pipeline)

    header, found = check(Pipeline, {key: value for key, value in document.items() if key not in POINT_KEYS})
    graph, graph_problems = job_graph(document)
    problems += [*attribute_to_layer(found, whole_run), *graph_problems]
    sweep = header.sweep if header else Sweep()
    try:
        chosen = combinations(sweep, document, pinned, jobs=len(graph))
    except ProblemsError as error:
        problems += attribute_to_layer(error.problems, whole_run)
        chosen = [{}]

    if header and header.parity:
        problems += attribute_to_layer(baseline_problems(header.parity, sweep), whole_run)

    resolver = PointResolver(bundle, document, header, graph)
    resolved = [(each, resolver.resolve([*_layers(each), *flags])) for each in chosen]
    resolver.check_other_accelerators()
    if problems := [*problems, *attribute_to_layer(resolver.problems, whole_run)]:
        raise ProblemsError(problems)

    # Optional repeats are there to be sure of a regression, which an explained run does not look for.
    repeats = 1 if bundle.explain_steps and not isinstance(sweep.repeats, int) else sweep.most_repeats
    points = _number([(each, point) for each, point in resolved if point], repeats, pinned)
    if bundle.explain_steps:
        points = [explained(point, bundle.explain_steps) for point in points]
    if bundle.sharding and len({name for point in points for name in bundle.sharding.clusters_of(point)}) > 1:
        points = [_with_once_uploads_under(bundle.cluster.name, point) for point in points]
    plan = resolver.plan(_with_own_uploads(points))
    if not plan.runnable and not bundle.sharding:  # of several clusters, one may have nothing to do
        cluster, wanted = bundle.cluster, ", ".join(resolver.absent_accelerators)
        message = f"the cluster {cluster.name} has no {wanted}; {suggest('', cluster.accelerators)}"
        raise ProblemsError(attribute_to_layer([Problem(("accelerator",), message)], flags))
    return plan


def _read_overrides(
    overrides: Mapping[str, str], document: Mapping[str, Any]
) -> tuple[dict[Keys, Any], list[Problem]]:
    """Parse the overrides, and return them by their keys, with any problems.

    They are read in order, so that a later one, as from the Argo UI, can set a param that an earlier one
    adds.
    """
    settings: dict[Keys, Any] = {}
    problems = []
    for name, text in overrides.items():
        try:
            keys = keys_of(name, document)
            settings.pop(keys, None)
            settings[keys] = parse_override(keys, text)
            if keys[0] in ("params", "sweep") and settings[keys] is not None:
                document = merge(document, nest(keys, settings[keys]))
        except ValueError as error:
            problems.append(Problem((), str(error), f"--set {name}"))
        except ProblemsError as error:
            problems += error.problems
    return settings, problems


def _layers(combination: Combination) -> list[Layer]:
    return [Layer(nest(keys, choice.value), choice.origin) for keys, choice in combination.items()]


def _overridden_paths(pinned: Mapping[Keys, Any]) -> Iterator[tuple[str, str]]:
    """Yield each dotted path that `--set` changed, with its value. A mapping counts as its leaves."""
    for keys, value in pinned.items():
        if keys[0] in ("params", "accelerator"):  # a point records these by itself
            continue
        if isinstance(value, dict):
            yield from _overridden_paths({(*keys, key): inner for key, inner in value.items()})
        elif keys[1:] or not keeps_series(Pipeline, keys[0]):  # a bare `notify` would pass for a param
            yield axis_name(keys), as_text(value)


def _number(
    resolved: list[tuple[Combination, Point]], repeats: int, pinned: Mapping[Keys, Any]
) -> list[Point]:
    """Repeats are interleaved, so that a slow hour does not bias one point."""
    values = [
        {axis_name(keys): as_text(choice.value) for keys, choice in each.items()} for each, _ in resolved
    ]
    varying = {axis for axis in set().union(*values) if len({found.get(axis) for found in values}) > 1}
    points: list[Point] = []
    for repeat in range(1, repeats + 1):
        for axes, (swept, point) in zip(values, resolved, strict=True):
            overridden = dict(
                _overridden_paths({keys: it for keys, it in pinned.items() if keys not in swept})
            )
            varied = {axis: value for axis, value in axes.items() if axis in varying}
            identity = _point_id(len(points) + 1, len(values) * repeats, varied)
            changes = {
                "id": identity,
                "params": point.params | axes | overridden,
                "varied": varied,
                "repeat": repeat,
            }
            points.append(point.model_copy(update=changes))
    return points


def _point_id(number: int, count: int, varied: Mapping[str, str]) -> str:
    if count == 1:
        return "main"
    parts = [
        value if axis == "accelerator" else f"{axis.rpartition('.')[2]}-{value}"
        for axis, value in varied.items()
    ]
    readable = re.sub(r"[^a-z0-9]+", "-", " ".join([f"p{number:0{len(str(count))}}", *parts]).lower())
    return readable[:_MAX_POINT_ID].rstrip("-")


def _with_once_uploads_under(cluster: str, point: Point) -> Point:
    """Every cluster of a sweep runs the `once` jobs, so each uploads their output to a folder of its own."""
    jobs = {
        name: job.uploading_under(cluster, {url.rstrip("/") for url in job.upload.values()})
        for name, job in point.jobs.items()
        if job.once
    }
    return point.model_copy(update={"jobs": point.jobs | jobs})


def _with_own_uploads(points: list[Point]) -> list[Point]:
    """Give points that upload to one address a folder each under it, named by their id."""
    uses = Counter(
        url
        for point in points
        for url in {url.rstrip("/") for job in point.jobs.values() for url in job.upload.values()}
    )
    shared = {url for url, count in uses.items() if count > 1}

    def separated(point: Point) -> Point:
        jobs = {
            name: job if job.once else job.uploading_under(point.id, shared)
            for name, job in point.jobs.items()
        }
        return point.model_copy(update={"jobs": jobs})

    return [separated(point) for point in points]
