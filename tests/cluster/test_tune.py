import json

import pytest

from tests.cluster.faults import Run
from tests.support import both_engines

# Its second trial waits to be told to go on.
WAITS = """run: |
      echo started
      until [ "${TRAINLANE_TRIAL-}" != 2 ] || [ -e "$OUTPUT_DIR/go" ]; do sleep 0.2; done
"""


@pytest.mark.slow
def test_a_search_goes_on_when_its_launcher_is_deleted(site):
    (site.folder / "p.yaml").write_text(both_engines.TUNED.replace("run: |\n", WAITS))
    run = Run(site, None, "p.yaml")
    run.until(lambda: run.read("train", "trial-2/attempt-1/node-0.log"), "the second trial")

    site.kubectl("delete", "pod", run.launcher_pod("train"), "--force", "--grace-period=0")
    run.until(lambda: "attaching to" in run.told("train"), "its successor")
    run.file("train", "trial-2/output/go").touch()

    assert run.await_end() == "Succeeded"
    folder = site.volume / "runs" / run.name
    both_engines.check_tuned(json.loads((folder / "results.json").read_text()), folder)
    assert [path.parent.name for path in sorted(folder.glob("*/*/trial-*/attempt-*"))] == [
        f"trial-{number}" for number in (1, 2, 3)
    ]
    assert "train ran with MBS=2" in site.trainlane("status", run.name).stdout
    assert len(list(site.volume.glob("tuned/*.json"))) == 1
    assert not run.objects()
