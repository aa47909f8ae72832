"""Saving a schema, and refusing a damaged one."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hornbeam.data.readers.containers import read_like, read_table
from hornbeam.data.schema import Schema
from hornbeam.errors import HornbeamError


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [10**7, 2**62 + 1],
        [0.5, np.inf],
        ["a\0", "a"],
        pd.cut([1, 9], [0, 5, 10]),
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
    ],
)
def test_levels_of_any_kind_survive_json_and_pickling(values):
    frame = pd.DataFrame({"x": pd.Categorical.from_codes([0, 1], values)})
    table, schema = read_table(frame)
    assert sorted(table.values) == [0, 1]
    saved = json.dumps(schema.to_json(), allow_nan=False)
    for loaded in (Schema.from_json(json.loads(saved)), pickle.loads(pickle.dumps(schema))):
        assert loaded == schema
        assert_array_equal(read_like(frame[::-1], loaded).values, table.values[::-1])


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": 3},
        {"types": ["float", "float"]},
        {"levels": {"0": {"values": ["a", "a"]}}},
        {"levels": {"0": {"values": ["a", 1]}}},
        {"levels": {"0": {"values": [10**30]}}},
        {"times": {"7": "datetime"}},
        {"missing": None},
        {"columns": 10**9, "names": None, "types": "c"},
    ],
)
def test_a_damaged_schema_is_refused(damage):
    with pytest.raises(HornbeamError, match="damaged"):
        Schema.from_json(read_table({"x": ["a"], "y": [1]})[1].to_json() | damage)
