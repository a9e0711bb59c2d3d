"""Clips by their source and their language, for figures and samples of each."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray


def groups_of(origins: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """The places of each source's clips and each language's, as source/NAME and language/TAG, if there are several.

    `origins` has each clip's source and language.
    """
    groups: dict[str, list[int]] = {}
    for kind, labels in zip(("source", "language"), zip(*origins, strict=True), strict=False):
        for place, label in enumerate(labels) if len(set(labels)) > 1 else ():
            groups.setdefault(f"{kind}/{label or 'und'}", []).append(place)
    return dict(sorted(groups.items()))


def group_labels(origins: Sequence[tuple[str, str]]) -> list[str]:
    """For people: each clip's source and language, where they tell the clips apart."""
    groups = groups_of(origins).items()
    return [
        ", ".join(name.replace("/", " ", 1) for name, own in groups if place in own) for place in range(len(origins))
    ]


def in_turns(groups: Sequence[Hashable]) -> NDArray[np.intp]:
    """The places, in an order in which the groups take turns."""
    turns: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
    return np.argsort([next(turns[group]) for group in groups], kind="stable")
