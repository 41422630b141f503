"""Records the installed version, its interface and formats: `python -m tests.releases.record FOLDER`."""

import sys
from pathlib import Path

from tests.releases.formats import formats
from tests.releases.interface import interface
from trainlane.configs.version import VERSION

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, lines in {"version": [VERSION], "interface": interface(), "formats": formats()}.items():
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")
