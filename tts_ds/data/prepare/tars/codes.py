"""Reading tars from elsewhere whose clips hold a codec's codes, as KEY.npy or KEY.codes.npy."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tts_ds.audio.checks import check_length
from tts_ds.audio.decode import AudioError
from tts_ds.clip import FEATURES
from tts_ds.data.format.features import as_matrix, checked_frames, loaded_array
from tts_ds.data.format.sample import Sample
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.errors import UserError
from tts_ds.features import CODES, Features

MEMBER = FEATURES + CODES
_MOST_CODEBOOKS = 32
# The codebook size that is assumed while no codec has been named.
_ANY_CODE = 1 << 31


def kind_of_codes(first_clips: Sequence[Sample], codec: str | None, tar: str) -> Features | None:
    """Return the shape and codec of the codes in a tar's first clips, or None for a tar of audio.

    An array beside audio may be anything, so it counts as codes only if a codec is named.
    """
    if not codec and (not first_clips or any(clip.audio for clip in first_clips)):
        return None
    arrays = []
    for clip in first_clips:
        with suppress(KeyError, ValueError):
            arrays.append(as_matrix(loaded_array(clip.features[MEMBER])))
    shapes = [array.shape for array in arrays if array.ndim == 2 and array.dtype.kind in "iu"]
    if not shapes:
        raise UserError(f"The first clips of {tar} have no KEY.npy of whole numbers, as codes are. Check the tars.")
    kind = Features(codebook_size=_ANY_CODE)
    if codec:
        from tts_ds.audio.codecs import load_extractor

        kind = load_extractor(codec, "--codec").features()
    elif not any(clip.seconds for clip in first_clips):
        raise UserError(f"{tar} holds codes with no audio and no `duration`. Name their codec with --codec.")
    most = kind.channels if codec else _MOST_CODEBOOKS
    # The number of codebooks is the side that the clips share.
    commonest = [max(set(sides), key=sides.count) for sides in zip(*shapes, strict=True)]
    shares = [
        sum(shape[axis] == side for shape in shapes) if side <= most else 0 for axis, side in enumerate(commonest)
    ]
    if shares[0] == shares[1] or 2 * max(shares) <= len(shapes):
        raise UserError(
            f"The codes in {tar} have shapes such as {shapes[0]}, which do not tell the codebooks from the frames. "
            f"Save each as (frames, codebooks), with at most {most} codebooks."
        )
    channels = commonest[shares[0] < shares[1]]
    return replace(kind, channels=channels, channels_first=shares[0] > shares[1] and channels > 1)


def measured(sample: Sample, kind: Features, options: PrepareOptions) -> tuple[float, int]:
    """Return a clip's seconds and a hash of its codes. Raise AudioError if it cannot be trained on."""
    if MEMBER not in sample.features:
        raise AudioError("unpaired_member", "it has no codes next to it")
    try:
        codes = checked_frames(loaded_array(sample.features[MEMBER]), kind, sample.seconds)
    except ValueError as error:
        raise AudioError("malformed_clip", str(error)) from error
    if not (seconds := len(codes) / kind.frame_rate if kind.frame_rate else sample.seconds):
        raise AudioError("malformed_clip", "it states no duration")
    if seconds > options.max_seconds:
        raise AudioError("too_long", f"it lasts {seconds:.1f} s, and the most is {options.max_seconds:g} s")
    check_length(seconds, sample.text, options.min_seconds)
    return seconds, int.from_bytes(hashlib.sha256(codes.astype("<i4").tobytes()).digest()[:8], "little")
