"""The parts of torchaudio that tts_ds uses. They are imported here, so that a wrong install has one message."""

from tts_ds.errors import UserError
from tts_ds.utils.torch_pair import mismatch_message

try:
    from torchaudio.functional import forced_align, melscale_fbanks, phase_vocoder
    from torchaudio.transforms import MelSpectrogram, Resample
except (ImportError, OSError, RuntimeError) as error:
    raise UserError(mismatch_message(error)) from error

__all__ = ["MelSpectrogram", "Resample", "forced_align", "melscale_fbanks", "phase_vocoder"]
