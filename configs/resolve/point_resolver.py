"""Merges the layers of one point, and attributes each mistake to the layer that made it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainlane.configs.merge import merge
from trainlane.configs.parsing.validation import check
from trainlane.configs.plan import Bundle, JobSpec, Plan, PlannedInput, Point
from trainlane.configs.problems import KeyPath, Problem, suggest
from trainlane.configs.resolve import point_checks
from trainlane.configs.resolve.dlc_rules import dlc_warnings
from trainlane.configs.resolve.flatten import flatten
from trainlane.configs.resolve.job_graph import Node, job_graph
from trainlane.configs.resolve.once_jobs import OnceJobs, param_problems
from trainlane.configs.resolve.overrides import POINT_KEYS, Layer, apply_layer, attribute_to_layer, mapping
from trainlane.configs.resolve.profile_origin import with_profile_origin
from trainlane.configs.resolve.sweep import as_text
from trainlane.configs.resolve.tuning import tune_problems, without_axes
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.configs.schema.profile import Profile

_PER_ACCELERATOR_KEYS = POINT_KEYS[1:]


class PointResolver:
    """Gathers problems, warnings and placeholders over all the points that it is asked for."""

    def __init__(
        self, bundle: Bundle, document: dict[str, Any], header: Pipeline | None, graph: dict[str, Node]
    ) -> None:
        self.bundle = bundle
        self.header = header or Pipeline(name="unnamed")
        self.graph = graph
        self.base = {"name": self.header.name} | {key: document[key] for key in POINT_KEYS if key in document}
        self.per_accelerator = {
            name: mapping(part) for name, part in mapping(document.get("per_accelerator")).items()
        }
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.placeholders: dict[str, str] = {}
        self.merged: dict[str, Pipeline] = {}
        self.absent_accelerators: dict[str, None] = {}
        self.once_jobs = OnceJobs()

    def resolve(self, layers: Sequence[Layer]) -> Point | None:
        """Return the point that these layers give, or None if its problems leave none."""
        accelerator = self._accelerator(layers)
        pipeline, point = self._resolve(accelerator, layers)
        if pipeline is None or point is None:
            return None
        self.merged.setdefault(accelerator, pipeline)
        cluster = self.bundle.cluster
        if reason := self._why_not_here(point):
            return point.model_copy(update={"skipped": reason})
        if absent := self._absent_accelerator(point):
            self.absent_accelerators[absent] = None
            self.warnings += point_checks.misspelt_accelerator(absent, self.bundle)
            return point.model_copy(update={"skipped": f"the cluster {cluster.name} has no {absent}"})
        self.problems += attribute_to_layer(self.once_jobs.problems(pipeline, point), layers)
        self.warnings += point_checks.path_warnings(pipeline)
        for name, spec in point.jobs.items():
            profile = self._profile_of(name, pipeline)
            self.warnings += point_checks.job_warnings(pipeline.jobs[name], spec, profile, pipeline)
            self.warnings += dlc_warnings(cluster, name, pipeline.jobs[name])
            self.placeholders.update(point_checks.placeholders(spec.image, ("jobs", name, "image")))
        self.placeholders.update(point_checks.placeholders(pipeline.model_dump(include={*POINT_KEYS})))
        return point

    def check_other_accelerators(self) -> None:
        """Check the parts of `per_accelerator` that no point uses, so that their mistakes show now."""
        for name, part in self.per_accelerator.items():
            here = ("per_accelerator", name)
            for key in part.keys() - {*_PER_ACCELERATOR_KEYS}:
                advice = suggest(key, _PER_ACCELERATOR_KEYS)
                self.problems.append(Problem((*here, key), f"cannot differ by accelerator; {advice}"))
            if name not in self.merged:
                known = len(self.problems)
                self._resolve(name, [Layer({"accelerator": name}, here)])
                self.problems[known:] = [found for found in self.problems[known:] if found.path[:2] == here]

    def plan(self, points: list[Point]) -> Plan:
        first = next(iter(self.merged.values()))
        warnings = [*self.warnings, *point_checks.notify_warnings(self.header, self.bundle.cluster)]
        return Plan(
            pipeline=self.header.model_copy(update={key: getattr(first, key) for key in POINT_KEYS}),
            points=points,
            warnings=list(dict.fromkeys(warnings)),
            placeholders=self.placeholders,
        )

    def _accelerator(self, layers: Sequence[Layer]) -> str:
        parts = (self.base, *(each.data for each in layers))
        given = next((part["accelerator"] for part in reversed(parts) if "accelerator" in part), None)
        return Pipeline.model_fields["accelerator"].default if given is None else as_text(given)

    def _resolve(self, accelerator: str, layers: Sequence[Layer]) -> tuple[Pipeline | None, Point | None]:
        layers = [*self._special_layers(accelerator), *layers]
        document = self.base
        for layer in layers:
            document = apply_layer(document, layer.data)

        pipeline, problems = check(Pipeline, document)
        pipeline = pipeline or _without_broken_entries(document, problems)
        problems += [*self._unknown_profiles(accelerator, pipeline), *self._graph_changes(document)]
        point = None
        if pipeline:
            pipeline = pipeline.model_copy(
                update={"schedule": self.header.schedule, "accelerator": accelerator}
            )
            problems += [*point_checks.variable_problems(pipeline), *point_checks.input_problems(pipeline)]
            for name, job in pipeline.jobs.items():
                problems += point_checks.metric_problems(name, job)
        if pipeline and accelerator in self.bundle.profiles:
            point = self._without_fixed_axes(self._point(pipeline), layers)
            swept = _params_of(layer for layer in layers if layer.origin[:1] == ("sweep",))
            for spec in () if self._why_not_here(point) else point.jobs.values():
                problems += [
                    *self._job_problems(spec, pipeline),
                    *tune_problems(spec, pipeline.params, swept),
                ]
        self.problems += attribute_to_layer(problems, layers)
        return pipeline, point

    def _without_fixed_axes(self, point: Point, layers: Sequence[Layer]) -> Point:
        """`--set` fixes a tuned param, as it does an axis of the sweep."""
        fixed = _params_of(layer for layer in layers if layer.flag)
        self.warnings += [
            f"jobs.{job.name}.tune does not search {name}, since --set gives it"
            for job in point.jobs.values()
            for name in (job.tune.grid if job.tune else ())
            if name in fixed
        ]
        jobs = {name: without_axes(job, fixed) for name, job in point.jobs.items()}
        return point.model_copy(update={"jobs": jobs})

    def _job_problems(self, spec: JobSpec, pipeline: Pipeline) -> Iterator[Problem]:
        job, profile = pipeline.jobs[spec.name], self._profile_of(spec.name, pipeline)
        yield from param_problems(spec, pipeline)
        for problem in point_checks.job_problems(spec, profile, self.bundle.cluster):
            yield with_profile_origin(problem, job, profile, self.bundle)

    def _unknown_profiles(self, accelerator: str, pipeline: Pipeline | None) -> Iterator[Problem]:
        named: dict[KeyPath, str | None] = {("accelerator",): accelerator}
        for name, job in pipeline.jobs.items() if pipeline else ():
            named["jobs", name, "accelerator"] = job.accelerator
        for path, given in named.items():
            if given is not None and given not in self.bundle.profiles:
                yield Problem(path, f"there is no profile {given!r}; {suggest(given, self.bundle.profiles)}")

    def _profile_of(self, job: str, pipeline: Pipeline) -> Profile:
        profiles = self.bundle.profiles
        return profiles.get(pipeline.jobs[job].accelerator or "", profiles[pipeline.accelerator])

    def _absent_accelerator(self, point: Point) -> str | None:
        """Return an accelerator that the point needs and the cluster lacks."""
        has = self.bundle.cluster.accelerators
        return next((name for name in point.needs_accelerators if has and name not in has), None)

    def _why_not_here(self, point: Point) -> str | None:
        """Return why this cluster does not run a point of a sweep over several clusters."""
        if self.bundle.sharding is None:
            return None
        clusters = self.bundle.sharding.clusters_of(point)
        if self.bundle.cluster.name in clusters:
            return None
        return f"it runs on the cluster {clusters[0]}" if clusters else "no cluster can run it"

    def _special_layers(self, accelerator: str) -> list[Layer]:
        """Return the parts of `per_accelerator` for this profile, however its file's path is spelled."""

        def name(spelling: str) -> str:
            profile = self.bundle.profiles.get(spelling)
            return profile.name if profile else spelling

        return [
            Layer(
                {key: value for key, value in part.items() if key in _PER_ACCELERATOR_KEYS},
                ("per_accelerator", spelling),
                nested=True,
            )
            for spelling, part in self.per_accelerator.items()
            if name(spelling) == name(accelerator)
        ]

    def _graph_changes(self, document: dict[str, Any]) -> list[Problem]:
        graph, problems = job_graph(document)
        message = (
            "only the file's own `jobs` can add or remove a job, or say what it `needs` and if it is `once`"
        )
        changed = [name for name in graph | self.graph if graph.get(name) != self.graph.get(name)]
        return [Problem(("jobs", name), message) for name in changed] or problems

    def _point(self, pipeline: Pipeline) -> Point:
        def flattened(name: str) -> JobSpec:
            job = pipeline.jobs[name]
            job = job.model_copy(update={"env": pipeline.env | job.env})
            profile = self._profile_of(name, pipeline)
            return flatten(name, job, self.graph[name].needs, pipeline.params, profile, self.bundle.cluster)

        jobs = {name: flattened(name) for name in self.graph if name in pipeline.jobs}
        needed = (job.accelerator for name, job in jobs.items() if pipeline.jobs[name].accelerator != "cpu")
        return Point(
            id="",
            accelerator=self.bundle.profiles[pipeline.accelerator].name,
            params=pipeline.params,
            inputs={
                variable: PlannedInput(section=section, spec=spec)
                for section, variable, spec in pipeline.inputs()
            },
            jobs=jobs,
            needs_accelerators=list(dict.fromkeys(needed)),
        )


def _params_of(layers: Iterable[Layer]) -> set[str]:
    return {name for layer in layers for name in mapping(layer.data.get("params"))}


def _without_broken_entries(document: dict[str, Any], problems: list[Problem]) -> Pipeline | None:
    """Return the pipeline with a stand-in for each bad command and without bad inputs, to check the rest."""
    for path in (problem.path for problem in problems):
        if path[:1] == ("jobs",) and path[2:] == ("run",):
            document = merge(document, {"jobs": {path[1]: {"run": "true"}}})
        elif len(path) > 1 and path[0] in SECTIONS:
            document = merge(document, {path[0]: {path[1]: None}})
    return check(Pipeline, document)[0]
