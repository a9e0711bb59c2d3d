"""Groups clips by their source and their language, so that each group can get its own figures and samples."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray


def groups_of(origins: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """Return the indexes of the clips of each source and each language, keyed source/NAME and language/TAG.

    `origins` has each clip's source and language. If all clips share a source or a language, that makes no group.
    """
    groups: dict[str, list[int]] = {}
    for kind, labels in zip(("source", "language"), zip(*origins, strict=True), strict=False):
        if len(set(labels)) > 1:
            for index, label in enumerate(labels):
                groups.setdefault(f"{kind}/{label or 'und'}", []).append(index)
    return dict(sorted(groups.items()))


def group_labels(origins: Sequence[tuple[str, str]]) -> list[str]:
    """Return a readable label for each clip, with its source and its language where those differ between clips."""
    groups = groups_of(origins).items()
    return [
        ", ".join(name.replace("/", " ", 1) for name, members in groups if index in members)
        for index in range(len(origins))
    ]


def in_turns(groups: Sequence[Hashable]) -> NDArray[np.intp]:
    """Return the indexes of some items in an order in which their groups take turns."""
    turns: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
    return np.argsort([next(turns[group]) for group in groups], kind="stable")
