"""The `trainlane` command. A command's module is imported only when that command runs."""

import atexit
import gc
import importlib
from typing import Any

import click

from trainlane.configs.errors import InputError, TrainlaneError
from trainlane.configs.version import VERSION
from trainlane.core.terminal import guarded_output

SECTIONS = {
    "Write a pipeline": {
        "init": "Start a pipeline file from a recipe, or a cluster file",
        "import": "Print a pipeline file for an existing job manifest",
        "validate": "Check a pipeline file, offline",
        "render": "Print the Argo YAML, or one job's manifests",
        "recipes": "List the built-in recipes",
        "accelerators": "List the accelerator profiles",
        "devices": "Show this machine's devices, as a profile's tool sees them",
        "schema": "Print a JSON Schema for editors",
    },
    "Run it": {
        "run": "Run a pipeline on this machine",
        "submit": "Run a pipeline on Argo",
        "apply": "Publish a pipeline for the Argo UI, and its schedule",
        "remove": "Remove a published pipeline, and retire it from the checks",
        "list": "List runs",
        "status": "Show the state of a run",
        "watch": "Follow each job's step, loss, speed and devices, live",
        "logs": "Show a run's training logs",
        "stacks": "Show where each rank of a running job is now",
        "trace": "Profile the next steps of a running job",
        "exec": "Open a shell in a running node, with the job's variables",
        "stop": "Stop a run, leaving time for a last checkpoint",
        "resume": "Run what a run left undone",
        "rerun": "Start a new run from a run's settings, code and pinned inputs",
        "delete": "Delete a run's files and Workflows",
        "notebook": "Manage a PAI-DSW instance with a job's image and the volume",
    },
    "Read results": {
        "report": "Write the report of a run",
        "cp": "Copy a job's output or checkpoints to this machine",
        "compare": "Compare two runs",
        "explain": "Say why a chip is slower, and where its numbers part",
        "history": "Judge each series of results over time",
        "board": "Write one page of all pipelines by accelerators",
        "export": "Send a run's metrics to TensorBoard or MLflow",
        "collect": "Read metrics from any training log",
        "diagnose": "Find the cause of a failure in any training log",
    },
    "Look after a cluster and its volume": {
        "install": "Put the components and their RBAC in a namespace",
        "uninstall": "Remove what `install` made",
        "image": "Build and push the steps' image, with no Docker",
        "doctor": "Say what a cluster lacks, and how to fix it",
        "download-model": "Download a model into a folder, verified",
        "sync-dataset": "Copy a dataset into a folder, verified",
        "prune": "Free the volume of old runs and unused inputs",
    },
}
LISTED = [name for section in SECTIONS.values() for name in section]


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return LISTED

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*LISTED, "step"):
            if not ctx.resilient_parsing:
                from trainlane.configs.problems import suggest

                ctx.fail(f"there is no command {cmd_name!r}; {suggest(cmd_name, LISTED)}")
            return None
        if cmd_name in ("submit", "step"):
            # A job waits for three of these in a row, and the collector would take a sixth of their imports.
            gc.set_threshold(50_000)
            atexit.register(gc.freeze)
        module = "import_job" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = importlib.import_module(f"trainlane.cli.commands.{module}").command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(14), summary) for name, summary in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        ctx.with_resource(guarded_output())
        try:
            return super().invoke(ctx)
        except TrainlaneError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(error.exit_status)
        except UnicodeEncodeError as error:
            if error.encoding == "utf-8":
                raise
            text = error.object[error.start : error.end]
            click.echo(
                f"error: this locale ({error.encoding}) cannot hold {text!a}; set PYTHONUTF8=1", err=True
            )
            ctx.exit(InputError.exit_status)
        except OSError as error:
            if error.filename is None:  # a closed pipe is for click to handle
                raise
            click.echo(f"error: {error.filename}: {error.strerror}", err=True)
            ctx.exit(TrainlaneError.exit_status)


@click.group("trainlane", cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="trainlane")
def main() -> None:
    """Train and benchmark on any accelerator from one short YAML file.

    Exit status: 0 done, 1 the work failed, 2 bad input.
    """
