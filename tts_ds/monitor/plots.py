"""Drawing spectrograms and alignments as pictures of one size, with time running from left to right."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = (600, 200)
# The colours get steadily lighter, so that the order survives grey print and colour blindness.
_WARM = ((4, 4, 18), (58, 18, 106), (150, 42, 122), (232, 86, 88), (253, 170, 108), (253, 250, 196))
_COOL = ((8, 14, 34), (18, 42, 82), (28, 84, 130), (70, 150, 180))
_PATH_COLOUR = (255, 214, 92)
# The range that a spectrogram shows, in natural logs of magnitude. It is about 70 dB.
_MEL_RANGE = 8.0


def spectrogram(mel: NDArray[np.floating], loudest: float) -> Image.Image:
    """Draw a (frames, n_mels) log mel. `loudest` is the value that gets the lightest colour."""
    return _shaded((mel.T - loudest) / _MEL_RANGE + 1, _WARM)


def alignment(log_likelihood: NDArray[np.floating], durations: NDArray[np.number]) -> Image.Image:
    """Draw how well each token fits each frame of one clip, and the path that the aligner found.

    The arguments are (tokens, frames) and (tokens,), without padding. The first token is at the bottom.
    """
    with np.errstate(all="ignore"):
        # Loud frames fit every token badly, so each frame's tokens are compared among themselves.
        behind = log_likelihood.max(axis=0) - log_likelihood
        picture = _shaded(np.exp(-3 * behind / (behind.mean() + 1e-12)), _COOL)
    (width, height), (tokens, frames) = SIZE, log_likelihood.shape
    edges = np.concatenate([[0], np.cumsum(durations)]) * width / frames
    rows = height * (1 - (np.arange(tokens) + 0.5) / tokens)
    path = [(float(edge), float(row)) for token, row in enumerate(rows) for edge in edges[token : token + 2]]
    ImageDraw.Draw(picture).line(path, fill=_PATH_COLOUR, width=3)
    return picture


def _shaded(levels: NDArray[np.floating], colours: tuple[tuple[int, int, int], ...]) -> Image.Image:
    """Colour a (rows, columns) array of values from 0 to 1, with row 0 at the bottom. Non-finite values are dark."""
    steps = (np.where(np.isfinite(levels), levels, 0).clip(0, 1)[::-1] * 255).astype(np.uint8)
    picture = Image.fromarray(steps).resize(SIZE, Image.Resampling.BOX)
    stops = np.linspace(0, 255, len(colours))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in zip(*colours, strict=True)], axis=1)
    picture.putpalette(palette.astype(np.uint8).tobytes())
    return picture.convert("RGB")
