"""The layouts. Each is a module with `read(path, encoding)`, which yields the entries of one list, and one or both of

recognises(head)            whether a file that starts with these lines is its list
lists_in(folder, encoding)  its lists in one folder, told by their names; a folder can itself be a list
"""

from types import ModuleType

from tts_ds.data.corpus import (
    audio_folder,
    common_voice,
    kaldi,
    lhotse,
    librispeech,
    libritts,
    ljspeech,
    mls,
    nemo,
    parquet,
    pipe_list,
    side_by_side,
    styletts2,
    tortoise,
    vctk,
    vits,
)

# The first that fits is taken.
LAYOUTS: dict[str, ModuleType] = {
    "kaldi": kaldi,
    "lhotse": lhotse,
    "common-voice": common_voice,
    "mls": mls,
    "librispeech": librispeech,
    "libritts": libritts,
    "vctk": vctk,
    "parquet": parquet,
    "side-by-side": side_by_side,
    "nemo": nemo,
    "audio-folder": audio_folder,
    "ljspeech": ljspeech,
    "tortoise": tortoise,
    "styletts2": styletts2,
    "vits": vits,
    "pipe": pipe_list,
}
BY_NAMES = {name: module for name, module in LAYOUTS.items() if hasattr(module, "lists_in")}
BY_CONTENT = {name: module for name, module in LAYOUTS.items() if hasattr(module, "recognises")}
