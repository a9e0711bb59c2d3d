"""A monotonic rational-quadratic spline (Durkan et al., 2019). Beyond its bounds it is the identity."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_BINS = 10
_BOUND = 5.0
_LEAST = 1e-3
# So that parameters of zero give slopes of one.
_UNIT_SLOPE = math.log(math.expm1(1 - _LEAST))
PARAMETERS = 3 * _BINS - 1


def transform(x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Apply a spline to each of (rows,) values. Return the results and the logs of the slopes there.

    `parameters` is (rows, PARAMETERS).
    """
    inside = x.clamp(-_BOUND, _BOUND)
    left, bottom, first, width, height, last = _piece(inside, parameters, axis=0)
    mean, along = height / width, (inside - left) / width
    middle = along * (1 - along)
    denominator = mean + (first + last - 2 * mean) * middle
    y = bottom + height * (mean * along.square() + first * middle) / denominator
    slope = (mean / denominator).square() * (last * along.square() + 2 * mean * middle + first * (1 - along).square())
    return y + (x - inside), slope.log()


def invert(y: Tensor, parameters: Tensor) -> Tensor:
    """Return the (rows,) values that `transform` maps to `y` under the same parameters."""
    inside = y.clamp(-_BOUND, _BOUND)
    left, bottom, first, width, height, last = _piece(inside, parameters, axis=1)
    mean, rise = height / width, inside - bottom
    bend = rise * (first + last - 2 * mean)
    a, b, c = height * (mean - first) + bend, height * first - bend, mean * rise
    return left + width * 2 * c / (b + (b.square() + 4 * a * c).clamp_min(0).sqrt()) + (y - inside)


def _piece(value: Tensor, parameters: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Find the piece of the spline that holds each value, along x (`axis` 0) or y (`axis` 1).

    Return the piece's first x, first y, first slope, width, height and last slope.
    """
    shares = parameters[:, : 2 * _BINS].unflatten(1, (2, _BINS)).softmax(2) * (1 - _BINS * _LEAST) + _LEAST
    knots = functional.pad(shares.cumsum(2), (1, 0)) * 2 * _BOUND - _BOUND
    slopes = functional.pad(functional.softplus(parameters[:, 2 * _BINS :] + _UNIT_SLOPE) + _LEAST, (1, 1), value=1.0)
    piece = (value[:, None] >= knots[:, axis, 1:-1]).sum(1)[:, None, None] + torch.arange(2, device=value.device)
    start, end = torch.cat([knots, slopes[:, None]], dim=1).gather(2, piece.expand(-1, 3, -1)).unbind(2)
    return *start.unbind(1), *(end - start).unbind(1)[:2], end[:, 2]
