import click

from trainlane.cli.output import print_json
from trainlane.configs.loading.json_schema import DOCUMENTS, json_schema


@click.command()
@click.argument("document", type=click.Choice(list(DOCUMENTS)), default="pipeline")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def command(document: str) -> None:
    """Print the JSON Schema of a document, so that an editor completes and checks its keys."""
    print_json(json_schema(document))
