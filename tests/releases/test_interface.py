"""Each release's names are all still there, and whatever differs from a release has a later version.

To release, raise the version and run `python -m tests.releases.record tests/releases/VERSION`. The first two
releases both called themselves 0.1.0, so their folders are named by commit.
"""

import re
from functools import cache
from itertools import filterfalse
from pathlib import Path

import pytest

from tests.releases.formats import formats
from tests.releases.interface import interface
from tests.support.laptop import laptop
from trainlane.configs.version import VERSION

__all__ = ["laptop"]
RELEASES = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.glob("*/version.txt"))}
# The changelog's upgrade steps say what to change. The component `collect` is not among them.
RETIRED = re.compile(r"pipeline (\S+-point step )?collect\b")


def recorded(release, *names):
    return {line for name in names for line in (RELEASES[release] / f"{name}.txt").read_text().splitlines()}


@cache
def current():
    return {*interface(), *formats()}


def unannounced(release, version, lines):
    """What differs from the release, unless the version is a later one."""
    (released,) = recorded(release, "version")
    is_later = [*map(int, version.split("."))] > [*map(int, released.split("."))]
    return [] if is_later else sorted(lines ^ recorded(release, "interface", "formats"))


@pytest.mark.parametrize("release", RELEASES)
def test_no_name_of_a_release_is_gone(release):
    assert sorted(filterfalse(RETIRED.match, recorded(release, "interface") - current())) == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_version_moves_when_the_interface_or_a_format_does(release):
    assert unannounced(release, VERSION, current()) == [], "raise VERSION in configs/version.py"


def test_new_keys_flags_and_stored_fields_under_an_old_version_are_caught():
    caught = unannounced("d566173", "0.1.0", current())

    assert {"key pipeline.parity", "command board --check", "Bundle.spread", "history.status"} <= set(caught)
