import numpy as np
import pytest

from hornbeam.runtime.record import address_of

TABLE = np.zeros((5, 4), np.float32)


@pytest.mark.parametrize(
    "values", [TABLE, TABLE[2:], TABLE[:0], TABLE.view(np.recarray), np.frombuffer(b"12345678")]
)
def test_the_address_of_an_array_is_numpys(values):
    assert address_of(values) == values.ctypes.data
