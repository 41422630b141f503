"""What `--explain` changes in a plan: no uploads, and all but `once` jobs are short and unchecked."""

from trainlane.configs.plan import JobSpec, Point


def explained(point: Point, steps: int) -> Point:
    def changed(job: JobSpec) -> JobSpec:
        if job.once:  # later runs reuse its output, so that must be whole and have passed its checks
            return job.model_copy(update={"upload": {}})
        short = {"explain_steps": min(steps, job.max_steps or steps), "max_steps": None}
        return job.model_copy(update={"upload": {}, "expect": {}, **short})

    return point.model_copy(update={"jobs": {name: changed(job) for name, job in point.jobs.items()}})
