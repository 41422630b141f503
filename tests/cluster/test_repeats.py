import json

import pytest

from tests.support import both_engines


@pytest.mark.slow
def test_only_the_unclear_point_is_repeated(site):
    site.trainlane("install")
    both_engines.write_steady_history(site.volume, "rig")
    for path in site.volume.rglob("*"):
        path.chmod(0o777)
    (site.folder / "p.yaml").write_text(both_engines.REPEATED)
    document = json.loads(site.trainlane("submit", "p.yaml", "--wait", "--json").stdout)
    both_engines.check_repeated(document, site.volume / "runs" / document["run"])
