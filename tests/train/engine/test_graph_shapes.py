"""The shapes that get a CUDA graph."""

import numpy as np
import pytest

from tts_ds.train.engine.graph_shapes import PassShape, planned_shapes


def drawn_passes(random, count, rows):
    """Return the lengths of passes of about so many rows, each of clips that are alike, as the sampler makes them."""
    passes = []
    for _ in range(count):
        typical = np.clip(random.lognormal(np.log(750), 0.55), 280, 2800)
        clips = max(1, round(rows / typical))
        passes.append((typical * random.uniform(0.9, 1.1, clips)).astype(int).tolist())
    return passes


def shape_of(lengths):
    return PassShape(sum(lengths), len(lengths), max(lengths))


@pytest.mark.parametrize("rows", [4800, 18_000])
def test_few_shapes_hold_all_later_passes_with_little_waste(rows):
    random = np.random.default_rng(rows)
    planned = planned_shapes([shape_of(lengths) for lengths in drawn_passes(random, 200, rows)])
    assert len(planned) <= 40
    added = []
    for lengths in drawn_passes(random, 500, rows):
        shape = next(shape for shape in planned if shape.holds(shape_of(lengths)))
        filled = shape.filled(lengths).tolist()
        assert filled[: len(lengths)] == lengths
        assert (sum(filled), len(filled)) == (shape.rows, shape.clips) and max(filled) <= shape.longest
        added.append(shape.rows / sum(lengths) - 1)
    assert np.mean(added) < 0.06


@pytest.mark.parametrize("lengths", [[1], [5000], [1] * 700, [3000, 1, 1]])
def test_a_pass_that_was_seen_has_a_shape(lengths):
    assert any(shape.holds(shape_of(lengths)) for shape in planned_shapes([shape_of(lengths)]))
