"""`trainlane image push`."""

from dataclasses import asdict

import click

from trainlane.cli.output import json_option, log, print_json


@click.group()
def command() -> None:
    """Build the image that the steps run in."""


@command.command()
@click.argument("repository")
@click.option("--base", metavar="IMAGE", help="An image with Python 3.10 or later, glibc and git.")
@click.option(
    "--platform",
    "platforms",
    metavar="P",
    multiple=True,
    help="linux/amd64 or linux/arm64. Repeatable; by default both, if the base has them.",
)
@json_option
def push(repository: str, base: str | None, platforms: tuple[str, ...], as_json: bool) -> None:
    """Build the steps' image of this installation, push it to REPOSITORY, and print its name.

    It needs no Docker, but uses Docker's stored logins, and pip's settings. The tag is this version unless
    REPOSITORY has one, and a tag that exists is never replaced.
    """
    from trainlane.client.image.push import push as push_image
    from trainlane.steps.staging.disk import size_text

    pushed = push_image(repository, log, base, [each for given in platforms for each in given.split(",")])
    sent = f"sent {size_text(pushed.sent_bytes)}" if pushed.sent_bytes else "the registry has it already"
    log(f"{' and '.join(pushed.platforms)}: {sent}")
    if as_json:
        print_json(asdict(pushed))
    else:
        click.echo(pushed.image)
