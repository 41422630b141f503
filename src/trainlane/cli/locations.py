"""Where `report`, `compare` and `history` look for results."""

from collections.abc import Mapping
from dataclasses import dataclass

import click
from click.core import ParameterSource

from trainlane.analysis.load_results import NoSuchRunError, find_run
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.cli.options import LOCAL_VOLUME
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Bucket, Cluster

location_option = click.option(
    "--volume",
    "--store",
    "location",
    metavar="DIR|URL",
    help="A volume's folder, or an oss:// or s3:// store. By default ./.trainlane, then the cluster's store.",
)


@dataclass(frozen=True)
class Locations:
    places: list[str]
    buckets: Mapping[str, Bucket]

    def open(self, run: str) -> StoredRun:
        try:
            return find_run(run, self.places, self.buckets)
        except NoSuchRunError as error:
            raise InputError(f"{error}. Name another place with --volume, --store or --cluster") from None


def locations(location: str | None, cluster: Cluster | None) -> Locations:
    buckets = cluster.buckets if cluster else {}
    if location:
        return Locations([location], buckets)
    store = [cluster.store] if cluster and cluster.store else []
    if cluster and click.get_current_context().get_parameter_source("cluster") == ParameterSource.COMMANDLINE:
        if not store:
            raise InputError(
                f"the cluster {cluster.name} has no `store`, so its results are on its volume alone; "
                "add one to the cluster file, or give --volume where the volume is mounted"
            )
        return Locations(store, buckets)
    return Locations([str(LOCAL_VOLUME), *store], buckets)
