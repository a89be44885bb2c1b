"""Recurrences along long series, in a logarithmic number of NumPy calls and linear work.

Arrays are small matrices with two more axes: (rows, columns, length, blocks). Neighbouring steps are composed in
pairs, the recurrence of half the length is solved, and the states between are filled in.
"""

from collections.abc import Callable

import numpy as np

from most_bridge.arrays import Array

Steps = tuple[Array, ...]


def times(left: Array, right: Array) -> Array:
    if left.shape[1] == 1:
        return left * right[0]
    return np.einsum("ijnb,jknb->iknb", left, right)


def turned(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def linear(multipliers: Array, inputs: Array) -> Array:
    """The states `x_i = A_i x_(i-1) + b_i`, from a state of 0."""
    return _scan((inputs, multipliers), _linear_step, _chained)


def congruent(multipliers: Array, inputs: Array) -> Array:
    """The states `X_i = A_i X_(i-1) A_i' + B_i`, from a state of 0."""
    return _scan((inputs, multipliers), _congruent_step, _chained)


def riccati(multipliers: Array, inputs: Array, losses: Array) -> Array:
    """The states `P_i = A_i P_(i-1) (I - J_i P_(i-1))^-1 A_i' + C_i`, from a state of 0."""
    return _scan((inputs, multipliers, losses), _riccati_step, _riccati_pair)


def _scan(steps: Steps, advance: Callable[[Steps, Array], Array], compose: Callable[..., Steps]) -> Array:
    """A step's first array is the state that it reaches from 0."""
    length = steps[0].shape[2]
    if length == 1:
        return steps[0]
    first, second = (tuple(each[:, :, start : length - 1 + start : 2] for each in steps) for start in (0, 1))
    odd = _scan(compose(first, second, advance), advance, compose)
    states = np.empty(steps[0].shape)
    states[:, :, 0], states[:, :, 1::2] = steps[0][:, :, 0], odd
    if length > 2:
        states[:, :, 2::2] = advance(tuple(each[:, :, 2::2] for each in steps), odd[:, :, : (length - 1) // 2])
    return states


def _linear_step(step: Steps, state: Array) -> Array:
    return times(step[1], state) + step[0]


def _congruent_step(step: Steps, state: Array) -> Array:
    return times(times(step[1], state), turned(step[1])) + step[0]


def _chained(first: Steps, second: Steps, advance: Callable[[Steps, Array], Array]) -> Steps:
    return advance(second, first[0]), times(second[1], first[1])


def _riccati_step(step: Steps, state: Array) -> Array:
    return _congruent_step(step, times(_amplifier(state, step[2]), state))


def _riccati_pair(first: Steps, second: Steps, _: object) -> Steps:
    amplifier = _amplifier(first[0], second[2])
    carried = times(amplifier, first[1])
    return (
        _congruent_step(second, times(amplifier, first[0])),
        times(second[1], carried),
        times(turned(first[1]), times(second[2], carried)) + first[2],
    )


def _amplifier(state: Array, loss: Array) -> Array:
    """`(I - P J)^-1`."""
    matrices = np.eye(len(state))[:, :, None, None] - times(state, loss)
    if len(state) == 1:
        return 1 / matrices
    if len(state) == 2:
        (a, b), (c, d) = matrices
        return np.array([[d, -b], [-c, a]]) / (a * d - b * c)
    return np.ascontiguousarray(np.linalg.inv(matrices.transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1))
