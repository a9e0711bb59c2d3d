"""Grouping the voices of many recordings into speakers, in time that grows about as their number does.

Random trees divide the voices into small groups of similar ones, and only the voices within a group are compared. The
most alike pairs are then joined first. A speaker is the mean of its voices, so a chain of slightly different voices
does not become one speaker.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.segment.voices import Indexes, Vectors, unit

# Two speakers are one from the first likeness on. From the second on, they may be: on real readers, two
# people reached 0.84, or 0.88 by telephone, and one person fell to about 0.8 in a room that echoes.
_SAME, _MAYBE_SAME = 0.87, 0.8
# Less speech than this may be one sentence in an unusual tone. It joins a longer speaker that it may be the same as.
_STRAY_SECONDS = 8
# The cosine between two windows of one speaker's speech, and the length of such a window.
_WINDOW_LIKENESS, _WINDOW_SECONDS = 0.76, 1.2
_TREES, _LEAF_SIZE, _NEIGHBOURS = 16, 256, 3
_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Links:
    """The voices of many recordings, grouped: each voice's speaker, and whether no other sounds like it."""

    # The number of the voice's speaker, from 0.
    speakers: Indexes
    # True if no other speaker sounds much like the voice's speaker.
    is_distinct: NDArray[np.bool_]


def link(
    embeddings: Vectors,
    seconds: Vectors,
    names: Sequence[tuple[int, str] | None] = (),
    known_speakers: Indexes | None = None,
) -> Links:
    """Group voices, given as (voices, width) embeddings and their seconds of speech, into speakers.

    `names` holds each voice's recording and the name that its text gives it. Two names in one recording are never one
    speaker. With `known_speakers`, nothing is grouped, and it is only found out which of them are distinct.
    """
    seconds = np.maximum(seconds, np.float32(0.1))
    speakers = np.arange(len(seconds)) if known_speakers is None else known_speakers
    generator = np.random.default_rng(0)
    for round_number in range(_MOST_ROUNDS + 1):
        speakers = np.unique(speakers, return_inverse=True)[1]
        means, weights = _means(embeddings, seconds, speakers)
        pairs = _near_pairs(means, generator)
        if known_speakers is not None or round_number == _MOST_ROUNDS:
            break
        leaders = _joined(means, weights, pairs, _names_of_speakers(names, speakers))
        if (leaders == np.arange(len(leaders))).all():
            break
        speakers = leaders[speakers]
    return Links(speakers, ~np.isin(speakers, pairs))


def _means(embeddings: Vectors, seconds: Vectors, speakers: Indexes) -> tuple[Vectors, Vectors]:
    """Return a vector for each speaker, whose dot products are their similarities, and each speaker's seconds.

    The embedding of a few seconds strays from its speaker's, which lowers its cosines by a known factor. It is
    lengthened to make up for that.
    """
    windows = 1 + seconds / _WINDOW_SECONDS
    factors = np.sqrt(windows * _WINDOW_LIKENESS / (1 + (windows - 1) * _WINDOW_LIKENESS))
    weighted = torch.from_numpy(unit(embeddings) * (seconds / factors)[:, None])
    totals = weighted.new_zeros(speakers.max() + 1, weighted.shape[1]).index_add(
        0, torch.from_numpy(speakers), weighted
    )
    weights = np.bincount(speakers, seconds).astype(np.float32)
    return totals.numpy() / weights[:, None], weights


def _near_pairs(vectors: Vectors, generator: np.random.Generator) -> Indexes:
    """Return the (pairs, 2) indexes of vectors that may be one speaker, with the most alike first."""
    codes, likenesses = [], []
    for _ in range(_TREES if len(vectors) > _LEAF_SIZE else 1):
        for indexes in _leaves(vectors, generator):
            members = vectors[indexes]
            alike = members @ members.T
            np.fill_diagonal(alike, 0)
            rows = np.flatnonzero(alike.max(1) >= _MAYBE_SAME)
            best, columns = (top.numpy() for top in torch.from_numpy(alike[rows]).topk(min(_NEIGHBOURS, len(indexes))))
            is_near = best >= _MAYBE_SAME
            first, second = indexes[rows, None], indexes[columns]
            codes.append((np.minimum(first, second) * len(vectors) + np.maximum(first, second))[is_near])
            likenesses.append(best[is_near])
    distinct, found_at = np.unique(np.concatenate(codes), return_index=True)
    order = np.argsort(-np.concatenate(likenesses)[found_at], kind="stable")
    return np.stack(np.divmod(distinct[order], len(vectors)), axis=1)


def _leaves(vectors: Vectors, generator: np.random.Generator) -> list[Indexes]:
    """Halve the voice embeddings again and again, and return the indexes in each small group.

    Each cut is across the line between two random vectors, and so follows the ways in which voices really differ.
    """
    depth = max(0, math.ceil(math.log2(len(vectors) / _LEAF_SIZE)))
    ends = vectors[generator.integers(len(vectors), size=(2, depth))]
    groups = [np.arange(len(vectors))]
    for positions in (ends[0] - ends[1]) @ vectors.T:
        ordered = [group[np.argpartition(positions[group], len(group) // 2)] for group in groups]
        groups = [half for group in ordered for half in np.array_split(group, 2)]
    return groups


def _names_of_speakers(names: Sequence[tuple[int, str] | None], speakers: Indexes) -> dict[int, dict[int, str]]:
    """Return the name that each speaker has in each recording, for the speakers that have any."""
    found: dict[int, dict[int, str]] = {}
    for speaker, named in zip(speakers.tolist(), names, strict=False):
        if named:
            found.setdefault(speaker, {})[named[0]] = named[1]
    return found


def _joined(means: Vectors, weights: Vectors, pairs: Indexes, names: dict[int, dict[int, str]]) -> Indexes:
    """Merge each pair of speakers in turn if they still sound alike, and return the speaker that each has joined."""
    leaders, means, weights = list(range(len(means))), means.copy(), weights.copy()

    def leader_of(speaker: int) -> int:
        while leaders[speaker] != speaker:
            leaders[speaker] = leaders[leaders[speaker]]
            speaker = leaders[speaker]
        return speaker

    for pair in pairs.tolist():
        smaller, larger = sorted(map(leader_of, pair), key=lambda speaker: len(names.get(speaker, ())))
        if smaller == larger:
            continue
        is_stray = (weights[smaller] < _STRAY_SECONDS) != (weights[larger] < _STRAY_SECONDS)
        if means[smaller] @ means[larger] < (_MAYBE_SAME if is_stray else _SAME):
            continue
        if smaller in names:
            if any(names[larger].get(recording, name) != name for recording, name in names[smaller].items()):
                continue
            names[larger].update(names.pop(smaller))
        leaders[smaller] = larger
        weights[larger] += weights[smaller]
        means[larger] += (means[smaller] - means[larger]) * (weights[smaller] / weights[larger])
    return np.array([leader_of(speaker) for speaker in range(len(leaders))])
