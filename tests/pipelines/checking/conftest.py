import pytest

from shardkit.pipelines import LocalRunner
from tests.support.writers import InOrder


@pytest.fixture(autouse=True)
def _without_beam(monkeypatch):
    """A layout is read before any runner starts, and Beam's start is most of a small build."""
    monkeypatch.setattr(LocalRunner, "run", InOrder.run)
