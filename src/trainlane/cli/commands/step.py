import click

from trainlane.steps.entrypoint.context import StepContext, termination_message
from trainlane.steps.entrypoint.main import ENTRIES


@click.command(hidden=True)
@click.argument("name", type=click.Choice(list(ENTRIES)))
def command(name: str) -> None:
    """Run one step inside its Argo pod. Its parameters are the TRAINLANE_STEP_* variables."""
    with termination_message():
        ENTRIES[name](StepContext.current())
