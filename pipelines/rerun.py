"""The pipeline of a new run that takes an earlier run's settings, code and pinned inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline, from_here
from trainlane.configs.plan import Bundle, Origin, Plan, PlannedInput
from trainlane.configs.problems import ProblemsError
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.resolve.tokens import token_problems
from trainlane.configs.schema.inputs import is_local
from trainlane.configs.version import VERSION
from trainlane.core.storage.packed_folders import key_of


@dataclass(frozen=True)
class Rerun:
    """What the new run has of its own."""

    overrides: Mapping[str, str]
    tags: Sequence[str] = ()
    """The earlier run's, if there are none."""
    note: str | None = None

    def of(self, run: str, earlier: Bundle) -> LoadedPipeline:
        given = {key: from_here(key, value) for key, value in self.overrides.items()}
        changes = {
            "version": VERSION,
            "overrides": _without(earlier.overrides, given) | given,
            "amended": _without(earlier.amended, given),
            "resumes": None,
            "reruns": run,
            "retune": False,
        }
        bundle = earlier.model_copy(update=changes)
        if tokens := token_problems(bundle):
            raise ProblemsError(tokens)
        plan = resolve(bundle)
        if not plan.runnable:
            raise InputError(
                f"these values leave {bundle.cluster.name} no point, so `submit` the file with them"
            )
        before, now = _local_folders(resolve(earlier)), _local_folders(plan)
        for (_, key), planned in now.items():
            if bundle.base is None and key not in bundle.folders:
                raise InputError(
                    f"{planned.spec.source} was not sent with {run}, so `submit` the file for that source"
                )
        same = {variable for variable, _ in now} - {variable for variable, _ in now.keys() - before.keys()}
        origin = Origin(
            commits={name: commit for name, commit in earlier.origin.commits.items() if name in same},
            tags=list(self.tags or earlier.origin.tags),
            note=self.note or f"rerun of {run}",
        )
        return LoadedPipeline(bundle.model_copy(update={"origin": origin}), plan)


def _without(values: Mapping[str, str], keys: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if key not in keys}


def _local_folders(plan: Plan) -> dict[tuple[str, str], PlannedInput]:
    return {
        (variable, key_of(planned)): planned
        for point in plan.runnable
        for variable, planned in point.inputs.items()
        if is_local(planned.spec.source)
    }
