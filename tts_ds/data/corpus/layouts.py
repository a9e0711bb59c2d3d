"""The corpus formats. Each has `read(path, encoding)`, which yields the entries of one list, and one or both of

recognises(head)            whether a file that starts with these lines is its list
lists_in(folder, encoding)  its lists in one folder, told by their names; a folder can itself be a list
"""

from typing import Any

from tts_ds.data.corpus.formats import (
    audio_folder,
    common_voice,
    emilia,
    gigaspeech,
    hifi_tts,
    kaldi,
    lhotse,
    librispeech,
    libritts,
    lists,
    mls,
    nemo,
    parquet,
    segments,
    side_by_side,
    vctk,
)

# The first that fits is taken.
LAYOUTS: dict[str, Any] = {
    "kaldi": kaldi,
    "segments": segments,
    "lhotse": lhotse,
    "common-voice": common_voice,
    "mls": mls,
    "librispeech": librispeech,
    "libritts": libritts,
    "vctk": vctk,
    "emilia": emilia,
    "hifi-tts": hifi_tts,
    "gigaspeech": gigaspeech,
    "parquet": parquet,
    "side-by-side": side_by_side,
    "nemo": nemo,
    "audio-folder": audio_folder,
    "ljspeech": lists.LJ_SPEECH,
    "tortoise": lists.TORTOISE,
    "styletts2": lists.STYLETTS2,
    "vits": lists.VITS,
    "gpt-sovits": lists.GPT_SOVITS,
    "pipe": lists.PIPE,
}
BY_NAMES = {name: module for name, module in LAYOUTS.items() if hasattr(module, "lists_in")}
BY_CONTENT = {name: module for name, module in LAYOUTS.items() if hasattr(module, "recognises")}
# In these layouts the audio's folder is fixed, so it is never searched for.
WITH_FIXED_PATHS = ("mls", "librispeech", "libritts", "vctk", "side-by-side")
# The folders below these layouts' lists are not walked. They hold millions of audio files, or Kaldi's copies of lists.
WITH_LISTS_ON_TOP = ("common-voice", "mls", "vctk", "kaldi", "emilia", "hifi-tts", "gigaspeech")
