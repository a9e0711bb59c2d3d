"""The causes for which a run may not be learning its text, and what to do about each, in words for the user."""

CAUSES = {
    "transcripts_mismatch": "The transcripts do not belong to their audio.",
    "source_mismatch": "The transcripts of {groups} do not belong to their audio, although others do.",
    "unknown_tokens": "The tokenizer turns most of the text into the unknown token.",
    "target_leak": "The model can see the audio that it is meant to predict, so it has no need of the text.",
    "embedding_collapsed": "The text embedding gives every token nearly the same vector.",
    "text_not_connected": "The text has no effect at all on the decoder.",
    "text_always_dropped": (
        "The text reaches the decoder in a probe, but never in training: its embedding gets no gradient."
    ),
    "learning_rate_too_low": "The learning rate is too low for the weights to get anywhere in this run.",
    "decoder_ignores_text": "The decoder has still not learned to use the text, long after it should have.",
    "speech_faded": "The samples were like speech, and have faded to silence or noise.",
    "durations_not_learned": "The duration predictor is no better than giving every token the mean duration.",
    "durations_drifted": "The duration predictor has drifted far from the durations that the aligner finds.",
}

LISTEN = (
    "Listen to a few clips beside their texts. Look for a list that was sorted on its own, shifted by a row, or read "
    "from the wrong column."
)
_DURATIONS = "Check that the predictor is trained on the aligner's durations, in the same units, and is not frozen."

# The advice for each cause, and for a few reasons to wait. It suits any training loop, so it names no key or command.
LOOP_ADVICE = {
    "transcripts_mismatch": f"{LISTEN} Then start a new run.",
    "source_mismatch": "Listen to a few clips of {groups} beside their texts, and fix that list or leave it out.",
    "unknown_tokens": "Use a tokenizer that has this corpus's symbols, and start a new run.",
    "target_leak": "Mask the hidden frames in the model's audio prompt, not only in its loss, and start a new run.",
    "embedding_collapsed": "Check how the table is initialised, loaded and decayed, and start a new run.",
    "text_not_connected": (
        "Follow the text from the embedding to the decoder: it is computed and never added, or masked every time. "
        "Check too that the loss function reads each example's tokens or text, and not a copy in its payload."
    ),
    "text_always_dropped": (
        "Lower the chance of dropping the text, and check that the embedding is neither frozen nor detached. Then "
        "start a new run."
    ),
    "learning_rate_too_low": "Raise the learning rate, and go on from the last checkpoint.",
    "decoder_ignores_text": (
        "Give the decoder text that is aligned with its frames, and check the learning rate and how often the text "
        "is dropped."
    ),
    "speech_faded": (
        "Listen to the samples. Go back to a checkpoint from before they faded, with a lower learning rate, and check "
        "what only synthesis uses: the averaged weights, the guidance and the output without text."
    ),
    "durations_not_learned": _DURATIONS,
    "durations_drifted": _DURATIONS,
    "unaided": (
        "A decoder that must find the alignment by itself can take very long to begin. To cure that, stretch the text "
        "over the frames, or add a loss that teaches a middle block which token each frame belongs to."
    ),
    "ended": "The run ended too soon to tell. Train for longer.",
    "few_clips": "Give the monitor 32 examples or more.",
}
