"""The model contract: all that the trainer, the monitor and synthesis know about a model.

Start with models.py, which has the four methods that a text-to-speech model must have. hooks.py has the optional ones.
setup.py, training.py and speech.py have the values that these methods take and return.

A model keeps four rules, which tests/models/test_conformance.py checks:

- A clip's loss is the same alone or in any batch, and so is a text's speech.
- All randomness comes from the `Draws` passed in.
- Within a phase, every batch runs the same modules in the same order. Conditions are dropped by masks,
  never by branches, because a rank that skips a module hangs ZeRO.
- A parameter is used only inside the `forward` of the module that owns it, where ZeRO-3 has gathered it.

Fine-tuning adds tokens at the end of every weight whose size follows the vocabulary's. So rows that a family keeps
for itself, such as a blank, come before those of the tokens.
"""

from tts_ds.contract.hooks import LazyWeights
from tts_ds.contract.models import (
    Family,
    MixesVoices,
    RemakesMels,
    Synthesizes,
    TextProbed,
    Traceable,
    TrainableModel,
    Vocodes,
    inputs_of,
    needs_vocoder,
    reads_text,
)
from tts_ds.contract.setup import Collate, ModelSetup, Target, collator
from tts_ds.contract.speech import Prompt, Request, Scales, SpeakOptions, Speech, draws_of, or_default
from tts_ds.contract.training import GENERATOR, Alignment, Infill, Loss, Output, Phase, Step, TextAid, phases_by_share

__all__ = [
    "GENERATOR",
    "Alignment",
    "Collate",
    "Family",
    "Infill",
    "LazyWeights",
    "Loss",
    "MixesVoices",
    "ModelSetup",
    "Output",
    "Phase",
    "Prompt",
    "RemakesMels",
    "Request",
    "Scales",
    "SpeakOptions",
    "Speech",
    "Step",
    "Synthesizes",
    "Target",
    "TextAid",
    "TextProbed",
    "Traceable",
    "TrainableModel",
    "Vocodes",
    "collator",
    "draws_of",
    "inputs_of",
    "needs_vocoder",
    "or_default",
    "phases_by_share",
    "reads_text",
]
