"""Staging onto a volume on NFS, and reusing it, against s5cmd on the same mount.

It runs in the tests' guest: python -m tests.cluster.rig nfs -- python -m bench.staging_nfs
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.staging import MIB, Bench, Cost
from tests.cluster.rig import nfs
from tests.support.minio import running_minio

# What the step does. The command has only `--to`, which syncs a folder and is not how runs stage.
STAGE = """
import sys
from pathlib import Path
from trainlane.configs.schema.inputs import Input
from trainlane.steps.staging.api import StagingContext, stage
stage(Input(source=sys.argv[1]), "datasets", StagingContext(Path(sys.argv[2]), {}, print, shared=True))
"""


def staged(bench: Bench, prefix: str, endpoint: str, node: Path, fresh: bool) -> list[Cost]:
    source, ours, theirs = f"s3://bench/{prefix}", node / "trainlane", node / "peer"
    return bench.in_turns(
        lambda _: bench.run([sys.executable, "-c", STAGE, source, bench.target(ours, fresh)], endpoint),
        lambda: bench.s5cmd(
            endpoint, "cp" if fresh else "sync", f"{source}/*", f"{bench.target(theirs, fresh)}/"
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", nargs="+", default=["3", "4.1"])
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--large-mib", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("trainlane's seconds, s5cmd's, and their ratio")
    with tempfile.TemporaryDirectory() as name, running_minio(Path(name)) as minio:
        minio.client().create_bucket(Bucket="bench")
        bench = Bench(Path(name), [sys.executable], options.rounds, minio.environment)
        bench.fill("small", options.files, 16 << 10, minio.endpoint)
        bench.fill("large", 4, options.large_mib * MIB, minio.endpoint)
        for version in options.versions:
            with nfs.clients(version) as (writer, reader, _):
                bench.folder = writer  # where earlier copies are moved to
                for case, prefix, node in (
                    (f"NFS {version}, {options.files:,} x 16 KiB", "small", writer),
                    ("  reused on another node", "small", reader),
                    (f"NFS {version}, 4 x {options.large_mib} MiB", "large", writer),
                ):
                    costs = staged(bench, prefix, minio.endpoint, node, fresh=node == writer)
                    ours, theirs = (cost.wall_s for cost in costs)
                    print(f"{case:<28}{ours:8.2f}{theirs:8.2f}{ours / theirs:8.2f}", flush=True)


if __name__ == "__main__":
    main()
