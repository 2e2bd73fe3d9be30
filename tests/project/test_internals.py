"""Another version of a package whose private names are used gets a clear message."""

import warnings

import pytest

from shardkit import MissingDependencyError
from shardkit.support import internals

PACKAGE = internals.Internals("thing", tested="2.9", supported=("2.9", "2.10"))


@pytest.mark.parametrize(
    ("version", "warns"), [("2.9.1+cpu", False), ("2.8.0", True), ("2.10.0rc1", True)]
)
def test_an_untested_version_warns_and_a_lost_name_says_what_to_install(
    version, warns, monkeypatch
):
    monkeypatch.setattr(internals, "_version_of", lambda _: version)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        PACKAGE.check_version()
    assert [f"tested with 2.9, not {version}" in str(one.message) for one in said] == [True] * warns
    advice = r"lacks something .*'_gone'.*pip install 'thing==2\.9\.\*'"
    with pytest.raises(MissingDependencyError, match=advice), PACKAGE.in_use():
        print(object()._gone)
