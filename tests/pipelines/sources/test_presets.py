"""A source's own settings, with changes."""

import warnings

import pytest

from shardkit import UsageError
from shardkit.pipelines import RSNA, Settings, plan
from tests.support.memory_source import InMemory


class Patients(InMemory):
    def defaults(self):
        return RSNA("anywhere").defaults()


def test_a_change_keeps_the_rest_of_the_preset_but_for_what_it_contradicts():
    source = RSNA("anywhere")
    smaller = source.settings(long_side=512)
    assert (smaller.long_side, smaller.group_by, smaller.encoding) == (512, "patient_id", "png")
    other = source.settings(short_side=64, folds=5)
    assert (other.long_side, other.validation, other.group_by) == (None, 0, "patient_id")
    assert source.settings(validation=0).group_by is None
    with pytest.raises(UsageError, match="no setting size"):
        source.settings(size=64)


@pytest.mark.parametrize("change", [{"validation": 0.5}, {"folds": 2}])
def test_plain_settings_that_would_leak_a_group_warn(tmp_path, change):
    source = Patients([{"label": "a", "meta": {"patient_id": n // 2}} for n in range(8)])
    with pytest.warns(UserWarning, match=r"same patient_id will be in both.*source\.settings"):
        plan(source, tmp_path, Settings(**change))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plan(source, tmp_path, source.settings(**change))
        plan(source, tmp_path, Settings())
