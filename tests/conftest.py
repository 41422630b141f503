import os
from pathlib import Path

import pytest
from hypothesis import settings

# Set before any SDK is imported, and inherited by every process that a test starts.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["ALIBABA_CLOUD_ECS_METADATA_DISABLED"] = "true"

pytest.register_assert_rewrite("tests.frameworks.runs")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

collect_ignore = ["frameworks"]  # unless it is named, as `make test-frameworks` does

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids: an archive's hold the time, and xdist's workers must find the same ids."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared():
    """Other people's logs, CRDs and guides, which are kept beside the repository and not in it."""
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared is absent")
    return SHARED


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch, tmp_path_factory):
    """A developer's own clusters and profiles must not reach a test."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-config"))
    monkeypatch.delenv("TRAINLANE_CONFIG", raising=False)
    monkeypatch.delenv("TRAINLANE_CLUSTER", raising=False)


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests(monkeypatch):
    monkeypatch.setattr("trainlane.configs.credentials._remembered", set())
