import itertools

import pytest
import torch

from tts_ds.nn.durations import even_durations, search, whole_frames
from tts_ds.nn.packing import Packing


def best_by_trying_all(scores):
    tokens, frames = scores.shape
    paths = [(0, *cuts, frames) for cuts in itertools.combinations(range(1, frames), tokens - 1)]
    best = max(paths, key=lambda ends: sum(scores[t, ends[t] : ends[t + 1]].sum() for t in range(tokens)))
    return [end - start for start, end in itertools.pairwise(best)]


def test_the_search_finds_the_best_of_all_paths():
    sizes = torch.tensor([(tokens, frames) for frames in range(1, 9) for tokens in range(1, frames + 1)])
    scores = torch.randn(len(sizes), 8, 8, generator=torch.Generator().manual_seed(0))
    found = search(scores, sizes[:, 0], sizes[:, 1])
    for clip, (tokens, frames) in enumerate(sizes.tolist()):
        assert found[clip].tolist() == best_by_trying_all(scores[clip, :tokens, :frames]) + [0] * (8 - tokens)


@pytest.mark.parametrize("score", [torch.nan, torch.inf, -torch.inf])
def test_scores_that_are_not_finite_still_give_a_path(score):
    found = search(torch.full((1, 4, 9), score), torch.tensor([4]), torch.tensor([9]))
    assert found.sum() == 9
    assert found.min() >= 1


def test_too_few_frames_are_shared_evenly():
    assert search(torch.zeros(1, 4, 2), torch.tensor([4]), torch.tensor([2])).tolist() == [[0, 1, 0, 1]]
    tokens = Packing(torch.tensor([4, 3]), torch.device("cpu"))
    assert even_durations(tokens, torch.tensor([2, 10])).tolist() == [0, 1, 0, 1, 3, 3, 4]


def test_rounding_keeps_the_total():
    assert whole_frames(torch.full((100,), 1.4)).sum() == 140
    assert whole_frames(torch.full((2,), 0.1)).tolist() == [0, 1]
