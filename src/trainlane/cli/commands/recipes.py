import click

from trainlane.cli.output import json_option, print_json, print_table
from trainlane.configs.loading.extend import read_pipeline_files
from trainlane.pipelines.recipe_index import recipe_files


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the built-in recipes. Any command takes a recipe's name in place of a file."""
    files = recipe_files()
    documents = {name: read_pipeline_files(path, files).data for name, path in files.items()}
    recipes = [
        {
            "name": name,
            "accelerator": data.get("accelerator", "cpu"),
            "description": data.get("description", ""),
        }
        for name, data in documents.items()
    ]
    if as_json:
        print_json({"recipes": recipes})
    else:
        print_table(list(recipes[0]), (list(recipe.values()) for recipe in recipes))
