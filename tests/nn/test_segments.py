import torch

from tts_ds.batch import Draws
from tts_ds.nn.packing import Packing
from tts_ds.nn.segments import Segments

CPU = torch.device("cpu")


def drawn(lengths, length, seed=0):
    return Segments.drawn(Packing(torch.tensor(lengths), CPU), length, Draws(range(len(lengths)), seed, CPU))


def test_every_start_that_fits_is_drawn_and_a_short_clip_is_repeated():
    taken = [drawn([6, 3, 1], 4, seed).of(torch.arange(10.0)[:, None])[..., 0].tolist() for seed in range(30)]
    assert {tuple(first) for first, _, _ in taken} == {(0, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 5)}
    assert all(rest == [[6, 7, 8, 6], [9, 9, 9, 9]] for _, *rest in taken)


def test_samples_come_from_the_segments_frames():
    segments, waveform = drawn([9, 2], 3, seed=1), torch.arange(17.0).expand(2, -1)
    start = 2 * int(segments.positions[0, 0])
    assert segments.of_waveform(waveform, hop_length=2).tolist() == [
        [sample * (sample < 17) for sample in range(start, start + 6)],
        [0, 1, 2, 3, 0, 1],
    ]
