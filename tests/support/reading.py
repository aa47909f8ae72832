"""The ways in which features reach a table."""

import numpy as np
import pytest

from hornbeam.data.readers.conform import conform
from hornbeam.data.readers.containers import read_like, read_table

NAN = np.nan


def cells(data, **options):
    return read_table(data, **options)[0].matrix


def read_directly(data, schema, **options):
    return read_like(data, schema, **options)


def read_then_conform(data, schema, feature_types=None, **options):
    return conform(*read_table(data, feature_types=feature_types), schema, **options)


both_routes = pytest.mark.parametrize("read", [read_directly, read_then_conform])
