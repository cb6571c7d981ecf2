"""Kernels on their own. Most are held to the torch definition, in `training/` and `contract/`."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lightning_swem.kernels.dense import linear


@given(texts=st.integers(0, 9), features=st.integers(1, 40), units=st.integers(1, 5))
def test_the_linear_kernel_is_numpys(texts, features, units):
    generator = np.random.default_rng(0)
    inputs, weight, bias = (
        generator.random(size, np.float32) for size in ((texts, features), (units, features), units)
    )
    np.testing.assert_allclose(linear(inputs, weight, bias), inputs @ weight.T + bias, rtol=1e-5)
