"""Ways to give each token its frames: by monotonic alignment search (Kim et al., 2020), evenly, or by rounding."""

import math

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.nn.packing import Packing
from tts_ds.transfer import to_device
from tts_ds.utils.console import log

# What an untrained predictor gives a token, and the most that any may.
INITIAL_FRAMES = 4.0
_MOST_FRAMES = 1000.0
# The kernel keeps a clip's tokens in registers.
_MOST_TOKENS_ON_GPU = 4096
_without_kernel: set[torch.device] = set()


def search(scores: Tensor, token_lengths: Tensor, frame_lengths: Tensor) -> Tensor:
    """Return (clips, tokens) int64 durations of the monotonic path with the highest total score, zero in the padding.

    `scores` is (clips, tokens, frames), and the lengths are on the host. Each token gets a frame or more. A clip
    with too few frames for that is divided evenly. On a GPU the search runs there, and the host does not wait for it.
    """
    scores = scores.detach().float()
    on_gpu = scores.is_cuda and scores.shape[1] <= _MOST_TOKENS_ON_GPU and scores.device not in _without_kernel
    return (_search_by_kernel if on_gpu else _search_on_host)(scores, token_lengths, frame_lengths)


def _search_by_kernel(scores: Tensor, token_lengths: Tensor, frame_lengths: Tensor) -> Tensor:
    try:
        from tts_ds.nn.mas_triton import search_on_device

        return search_on_device(scores, token_lengths, frame_lengths)
    except torch.OutOfMemoryError:
        raise
    # Triton may be missing, or lack a C compiler, or not know this GPU, and it has an exception for each.
    except Exception as error:
        _without_kernel.add(scores.device)
        log.warning(
            f"The alignment search runs on the host, and {scores.device} waits for it, because its kernel cannot run "
            f"({type(error).__name__}: {error}). For full speed, install Triton and a C compiler."
        )
        return _search_on_host(scores, token_lengths, frame_lengths)


def _search_on_host(scores: Tensor, token_lengths: Tensor, frame_lengths: Tensor) -> Tensor:
    on_host = scores.contiguous().cpu().numpy()
    durations = np.zeros(scores.shape[:2], dtype=np.int64)
    for clip, (tokens, frames) in enumerate(zip(token_lengths.tolist(), frame_lengths.tolist(), strict=True)):
        if 0 < tokens <= frames:
            _trace_best_path(on_host[clip], tokens, frames, durations[clip])
        elif tokens:
            durations[clip, :tokens] = np.diff(np.arange(tokens + 1) * frames // tokens)
    return to_device(torch.from_numpy(durations), scores.device)


def even_durations(tokens: Packing, frame_lengths: Tensor) -> Tensor:
    """Share each clip's frames evenly among its tokens, and return the (tokens,) int64 durations."""
    frames = to_device(frame_lengths, tokens.device)[tokens.clip]
    count = tokens.device_lengths[tokens.clip]
    return (tokens.position + 1) * frames // count - tokens.position * frames // count


def from_log_frames(log_frames: Tensor) -> Tensor:
    """Turn predicted log durations into frames, with an upper limit that keeps them finite."""
    return log_frames.float().clamp_max(math.log(_MOST_FRAMES)).exp()


def duration_deviance(found: Tensor, predicted: Tensor) -> Tensor:
    """Return the loss of predicted durations: the gamma deviance, which is least at the mean duration.

    A squared error of logs would make speech too fast.
    """
    ratio = found.clamp_min(1) / predicted
    return ratio - ratio.log() - 1


def planned_frames(predicted: Tensor, tokens: Packing, speed: float | Tensor) -> tuple[Tensor, Packing]:
    """Round predicted durations at a given speed, and return them with the packing of the new speech's frames.

    As in the search, each token has a frame or more before the speed is applied.
    """
    durations = [whole_frames(text.clamp_min(1) / speed) for text in tokens.split(predicted.nan_to_num(1))]
    return torch.cat(durations), tokens.with_lengths(torch.stack([text.sum() for text in durations]))


def whole_frames(durations: Tensor) -> Tensor:
    """Round one text's durations at their boundaries, so that the errors do not add up. The total is at least 1."""
    ends = (durations.float().cumsum(0) + 0.5).long()
    return torch.cat([ends[:-1], ends[-1:].clamp_min(1)]) - torch.cat([ends[:1] * 0, ends[:-1]])


def token_times(durations: Tensor, stride: int, frame_rate: float) -> Tensor:
    """Return the second at which each real token of one text starts, and then that at which the last one ends.

    `durations` has a blank at each end, and at a `stride` of 2 between the tokens too. Those are shared evenly.
    """
    ends = durations.float().cumsum(0)
    between = ends[1:-2:2] + durations[2:-1:2] / 2 if stride == 2 else ends[1:-2]
    return torch.cat([ends[:1], between, ends[-2:-1]]).cpu() / frame_rate


# Not cached on disk: ranks would race for the file, and an installed package may be read-only.
@numba.njit(nogil=True)
def _trace_best_path(scores: NDArray[np.float32], tokens: int, frames: int, durations: NDArray[np.int64]) -> None:
    """Find one clip's best monotonic path by dynamic programming, and add each token's frames to `durations`."""
    # A token can start no earlier than its own number, and at most `slack` frames later.
    slack = frames - tokens
    best = np.empty(slack + 1, np.float64)
    starts_here = np.empty((tokens, slack + 1), np.bool_)
    total = 0.0
    for delay in range(slack + 1):
        total += scores[0, delay]
        best[delay] = total
    for token in range(1, tokens):
        for delay in range(slack + 1):
            starts = delay == 0 or best[delay] > total
            starts_here[token, delay] = starts
            total = (best[delay] if starts else total) + scores[token, token + delay]
            best[delay] = total
    token, delay = tokens - 1, slack
    for _ in range(frames):
        durations[token] += 1
        if token > 0 and starts_here[token, delay]:
            token -= 1
        else:
            delay -= 1
