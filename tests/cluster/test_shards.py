import json
import re

import pytest

from tests.support.staging import noise, read_tree

FILES = {f"part-{number}.bin": noise(100_000 + number, number) for number in range(9)}
PIPELINE = """
name: sharded
datasets:
  DATA: {{source: "s3://{bucket}/data/", shards: 3}}
"""


@pytest.mark.slow
def test_three_pods_stage_one_dataset_and_one_pod_repairs_it(site):
    site.trainlane("install")
    for name, data in FILES.items():
        site.rig.s3.put_object(Bucket=site.bucket, Key=f"data/{name}", Body=data)
    (site.folder / "sharded.yaml").write_text(PIPELINE.format(bucket=site.bucket))

    def staging_logs():
        run = json.loads(site.trainlane("submit", "sharded.yaml", "--wait", "--json").stdout)["run"]
        pods = site.get("pods", f"--selector=workflows.argoproj.io/workflow={run}")
        names = [pod["metadata"]["name"] for pod in pods if "-sync-dataset-" in pod["metadata"]["name"]]
        return [site.kubectl("logs", name, "--container=main") for name in names]

    shards = [re.search(r"shard (\d) of 3 is done \(([\d.]+) KiB", log).groups() for log in staging_logs()]

    assert sorted(shards) == [("1", "293.0"), ("2", "293.0"), ("3", "293.0")]
    (folder,) = (path for path in site.volume.glob("datasets/*/*") if path.is_dir())
    assert read_tree(folder) == FILES

    (folder / "part-4.bin").unlink()
    (log,) = staging_logs()

    assert "missing or changed: part-4.bin" in log
    assert read_tree(folder) == FILES
