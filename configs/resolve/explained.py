"""What `--explain` changes in a plan: jobs are short, and nothing of them is checked or uploaded."""

from trainlane.configs.plan import JobSpec, Point


def explained(point: Point, steps: int) -> Point:
    def changed(job: JobSpec) -> JobSpec:
        # Later runs reuse the output of a `once` job, so it must be whole.
        short = {} if job.once else {"explain_steps": min(steps, job.max_steps or steps), "max_steps": None}
        return job.model_copy(update={"upload": {}, "expect": {}, **short})

    return point.model_copy(update={"jobs": {name: changed(job) for name, job in point.jobs.items()}})
