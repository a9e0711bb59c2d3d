"""Monotonic alignment search as a Triton kernel. Its sums and ties are those of durations.py, and so is its path."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tts_ds.transfer import to_device

_SMALLEST_BLOCK = 128


def search_on_device(scores: Tensor, token_lengths: Tensor, frame_lengths: Tensor) -> Tensor:
    """Run the monotonic alignment search of `durations.search` on the GPU, for float32 scores."""
    clips, tokens, frames = scores.shape
    by_frame = scores.transpose(1, 2).contiguous()
    lengths = to_device(torch.stack([token_lengths, frame_lengths], dim=1).int(), scores.device)
    entries = torch.empty_like(by_frame, dtype=torch.int32)
    durations = torch.zeros(clips, tokens, dtype=torch.int64, device=scores.device)
    block = max(_SMALLEST_BLOCK, triton.next_power_of_2(tokens))
    with torch.cuda.device_of(scores):
        best_path[(clips,)](by_frame, lengths, entries, durations, tokens, frames, block, num_warps=warps(block))
    return durations


def warps(block: int) -> int:
    """Return the number of warps with which the kernel runs a block of this many tokens."""
    return min(8, block // _SMALLEST_BLOCK)


# Triton would compile it again for sizes that are 1 or a multiple of 16.
@triton.jit(do_not_specialize=["most_tokens", "most_frames"])
def best_path(scores, lengths, entries, durations, most_tokens, most_frames, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Find the best monotonic path of one clip, going through its frames with all of its tokens at once.

    `scores` and `entries` are (clips, frames, tokens). An entry is the frame at which the best path to that frame
    and token came to the token, so the way back takes a step for each token, not for each frame.
    """
    clip = tl.program_id(0).to(tl.int64)
    tokens, frames = tl.load(lengths + 2 * clip), tl.load(lengths + 2 * clip + 1)
    scores += clip * most_frames * most_tokens
    entries += clip * most_frames * most_tokens
    durations += clip * most_tokens
    token = tl.arange(0, BLOCK)
    is_real = token < tokens

    if tokens > frames:
        tl.store(durations + token, (token + 1) * frames // tokens - token * frames // tokens, is_real)
    elif tokens > 0:
        best = tl.load(scores + token, is_real, other=0.0).to(tl.float64)
        entry = tl.full([BLOCK], 0, tl.int32)
        upcoming = tl.load(scores + most_tokens + token, is_real & (frames > 1), other=0.0)
        for frame in range(1, frames):
            score = upcoming
            # Asked for a frame early, so that memory's delay passes during the arithmetic.
            upcoming = tl.load(scores + (frame + 1) * most_tokens + token, is_real & (frame + 1 < frames), other=0.0)
            before = tl.gather(best, tl.maximum(token - 1, 0), 0)
            # Token 0 is compared with itself, and so stays. No token can have come before the frame of its number.
            comes = (token >= frame) | (before > best)
            best = tl.where(comes, before, best) + score.to(tl.float64)
            entry = tl.where(comes, frame, entry)
            tl.store(entries + frame * most_tokens + token, entry, is_real)

        # The way back reads what other threads wrote.
        tl.debug_barrier()
        end = frames
        for back in range(1, tokens):
            start = tl.load(entries + (end - 1) * most_tokens + tokens - back)
            tl.store(durations + tokens - back, end - start)
            end = start
        tl.store(durations, end)
