import numpy as np
import pytest
from flwr.app import Array

from fl_fair.federation.array_records import to_array, values_of

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "values", [MATRIX, MATRIX.T, MATRIX[:, ::2], MATRIX[:0], MATRIX > 2, np.array(7)]
)
def test_arrays_agree_with_flowers_own_both_ways(values):
    np.testing.assert_array_equal(to_array(values).numpy(), values, strict=True)
    np.testing.assert_array_equal(values_of(Array(values)), values, strict=True)
    assert to_array(values) == Array(values.copy(order="C"))


def test_an_array_may_leave_its_type_and_shape_unsaid():
    sound = Array(MATRIX)
    np.testing.assert_array_equal(values_of(Array("", (), sound.stype, sound.data)), MATRIX)


def test_an_array_that_is_not_what_it_says_is_refused():
    sound = Array(MATRIX)
    for shape, data in (((3, 2), sound.data), ((2, 3), sound.data[:-4])):
        with pytest.raises(ValueError, match="shape"):
            values_of(Array(sound.dtype, shape, sound.stype, data))
