import pytest

from shardkit.loaders.reading import page_cache, reader


@pytest.fixture(params=["in ranges", "one at a time"])
def either_way(request, monkeypatch):
    """Runs a test again with records read as large ones on a local disk are."""
    if request.param == "one at a time":
        monkeypatch.setattr(reader, "LARGE_RECORD_BYTES", 0)
        monkeypatch.setattr(page_cache, "is_on_own_disk", lambda uri: True)
