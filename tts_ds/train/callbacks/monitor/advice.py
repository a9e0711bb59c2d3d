"""Words the monitor's advice in terms of this trainer's recipe keys and commands."""

from tts_ds.config.schema import Recipe
from tts_ds.contract import TextAid, TextProbed
from tts_ds.models import parse_model
from tts_ds.monitor.causes import LISTEN, LOOP_ADVICE

_SLOW = "A decoder that must find the alignment by itself can take very long to begin."
_CHECK = "Check the learning rate, and how often the text is dropped."
_DURATIONS = f"{LOOP_ADVICE['durations_drifted']} Look at finetune.freeze, and at the duration loss in the report."

_ADVICE = LOOP_ADVICE | {
    "transcripts_mismatch": f"{LISTEN} Then run `tts-ds prepare` again and start a new run.",
    "source_mismatch": (
        "Listen to a few clips of {groups} beside their texts, and fix that list or leave it out, in a new run. "
        "`tts-ds audit RUN` ranks the clips."
    ),
    "unknown_tokens": "Unset text.tokenizer, so that one is trained on this corpus, and start a new run.",
    "text_not_connected": (
        "Follow the text from the embedding to the decoder: it is computed and never added, or masked every time."
    ),
    "text_always_dropped": (
        "Lower the chance of dropping the text (model.drop_text in the flow family), and check that the embedding "
        "is neither frozen nor detached. Then start a new run."
    ),
    "learning_rate_too_low": "Raise optimizer.learning_rate towards that of the shipped recipe, and resume.",
    "decoder_ignores_text": f"{_CHECK} In the flow family, a new run with model.alignment=monotonic starts soonest.",
    "durations_not_learned": _DURATIONS,
    "durations_drifted": _DURATIONS,
    "unaided": _SLOW,
    "ended": "The run ended too soon to tell. Raise train.updates, and resume it.",
    "few_clips": "Prepare the shards with --held-out 32 or more.",
}


def text_aid_of(recipe: Recipe) -> TextAid:
    """Return when the recipe's model got extra losses for aligning text with audio, or advice on turning them on."""
    family, settings = parse_model(recipe.model)
    return family.text_aid(settings, recipe.optimizer.warmup_updates) if issubclass(family, TextProbed) else TextAid()


def advice_for(recipe: Recipe) -> dict[str, str]:
    """Return what to advise for each cause of a model not learning its text, with the family's own cure if any."""
    if not (cure := text_aid_of(recipe).advice):
        return _ADVICE
    return _ADVICE | {"unaided": f"{_SLOW} {cure}", "decoder_ignores_text": f"{_SLOW} {cure} {_CHECK}"}
