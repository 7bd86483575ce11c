"""Checking a hand-written backward pass against finite differences."""

from collections.abc import Callable
from typing import SupportsFloat

import numpy as np

from npgpt.batch import Array
from npgpt.errors import UserError

STEP = 1e-6


def check_gradients(loss: Callable[[], SupportsFloat], /, **pairs: tuple[Array, Array]) -> None:
    """Raise an AssertionError that names the first wrong gradient.

    Each pair is a float64 array that `loss` reads, and the gradient claimed for it. To check a layer, let
    the loss be Σ y · dy for a random dy: with ones, errors in a softmax or a norm cancel.
    """
    if not pairs:
        raise UserError("Give each array to check by name, with its gradient: x=(x, dx).")
    claimed = {name: np.array(gradient) for name, (_, gradient) in pairs.items()}  # `loss` may add to them
    for name, (values, _) in pairs.items():
        if values.dtype != np.float64 or values.shape != claimed[name].shape:
            raise UserError(f"{name} must be a float64 array, paired with a gradient of the same shape.")
        expected = finite_differences(loss, values)
        if np.abs(expected).max() <= 1e-4 and np.abs(claimed[name]).max() <= 1e-4:
            raise AssertionError(f"The loss hardly depends on {name}, so it is unchecked. Try larger values.")
        np.testing.assert_allclose(
            claimed[name], expected, rtol=1e-6, atol=1e-7, equal_nan=False, err_msg=name
        )


def finite_differences(loss: Callable[[], SupportsFloat], values: Array) -> Array:
    """(L(x + h) - L(x - h)) / 2h, for one element at a time."""
    gradient = np.empty(values.shape)
    for index, value in np.ndenumerate(values):
        values[index] = value + STEP
        above = float(loss())
        values[index] = value - STEP
        gradient[index] = (above - float(loss())) / (2 * STEP)
        values[index] = value
    return gradient
