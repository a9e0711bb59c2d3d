"""Turning the monitor's measurements into a verdict on whether a model is learning its text.

Two things decide it: how much wrong texts raise the loss, and whether masked frames leak into their own prediction.
Loss, gradient and drift cannot tell a model that is learning its text from one that ignores it, so they only explain a
verdict.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from tts_ds.monitor.causes import CAUSES
from tts_ds.monitor.results import Gap, ProbeResult, SpeechResult, Verdict
from tts_ds.monitor.schedule import TrainingProgress

# Being significant is not enough: a model that copies its target can show a gap of a few percent.
GAP_OF_LEARNING = 0.05
ALIGNER_GAP_OF_SOUND_DATA = 0.03
# Real corpora open an aligner's gap of twice this and more.
_ALIGNER_GAP_BEYOND_DOUBT = 0.08
# It takes this many clips to say that a model is learning, and more to blame the model or a group.
_FEWEST_CLIPS_TO_PASS = 4
_FEWEST_CLIPS_TO_FAIL = 8
# This takes a corpus of about 40 clips. With fewer, true transcripts did no better than chance.
FEWEST_CLIPS_TO_JUDGE_DATA = 15
# An aligner that prefers the right text less often than this has found nothing. It is halfway from a coin's 50% to
# what the smallest real corpora reach.
_WINS_BY_CHANCE = 0.63
_LEAK = 1e-3
_COLLAPSED_SPREAD = 0.1
# Weights start at around 0.05, so a schedule whose rates add up to less than this leaves them much as they were.
_LEAST_LR_SUM = 0.3
_LEAST_LEARNING_RATE = 1e-5
# Samples have faded if they once reached the first level and contrast, and now fall below the second in either.
# Healthy samples have a contrast of 0.9 and more, and a mel of pure noise 0.3.
_LIKE_SPEECH, _FADED = SpeechResult(level=-12, contrast=0.7), SpeechResult(level=-24, contrast=0.4)
# Predicted durations are not learned if they correlate less than this with the aligner's.
_LEAST_DURATION_CORRELATION = 0.15
# They have drifted if their sum is off by this factor, in either direction.
_MOST_DURATION_DRIFT = 1.7


def diagnose(reading: ProbeResult, progress: TrainingProgress, before: Verdict, advice: Mapping[str, str]) -> Verdict:
    """Decide whether the model is learning its text, from the newest measurements and the previous verdict.

    `advice` has the keys of causes.LOOP_ADVICE.
    """
    cause = _fault(reading, progress, before)
    evidence = _evidence(reading)
    strikes = before.strikes + 1 if cause else 0
    groups = " and ".join(_failing_groups(reading, progress))
    symptom, cure = (words[cause].format(groups=groups) if cause else "" for words in (CAUSES, advice))
    if cause and strikes >= 2 and progress.done >= _patience(cause, reading, progress):
        state, summary, next_step = "not_learning", symptom, cure
    else:
        if _shows_learning(reading, before) and cause not in ("target_leak", "transcripts_mismatch"):
            state, summary = "learning", "The model is using its text."
            next_step = "Listen to the samples too: a large gap comes before clear speech."
        else:
            state, (summary, next_step) = "too_early", _reason_to_wait(reading, progress, advice)
        if cause:
            evidence.append(f"A first sign, not yet a verdict: {symptom}")
            next_step = f"{next_step} If that sign holds: {cure}"
        cause = None
    since = before.since if (state, cause) == (before.state, before.cause) and before.since else progress.update
    has_spoken = before.has_spoken or (state == "learning" and _reaches(reading.speech, _LIKE_SPEECH))
    return Verdict(state, cause, summary, next_step, tuple(evidence), since, strikes, has_spoken)  # type: ignore[arg-type]


def unmeasured(update: int, reason: str, advice: str) -> Verdict:
    """Return the monitor's verdict on a model's use of its text, for an update at which nothing could be measured."""
    return Verdict("too_early", None, reason, advice, since=update)


def data_is_sound(aligner_gap: Gap) -> bool:
    """Return whether wrong texts align so clearly worse than right ones that the transcripts must fit their audio."""
    return aligner_gap.value >= ALIGNER_GAP_OF_SOUND_DATA and aligner_gap.at_least > 0


def has_faded(speech: SpeechResult) -> bool:
    """Return whether samples are too quiet or too flat to be speech."""
    return not _reaches(speech, _FADED)


def needed_gap(reading: ProbeResult) -> float:
    """Return the relative rise in loss under wrong texts that counts as learning. Unknown symbols make it larger."""
    # Spaces and stops alone can open a gap. It shows learning only as far as the model can see the text.
    return GAP_OF_LEARNING / max(1 - (reading.embedding.unknown_share if reading.embedding else 0), 0.01)


def _patience(cause: str, reading: ProbeResult, progress: TrainingProgress) -> int:
    """Return the updates to wait before declaring this cause of not learning.

    Faulty data does not wait for the warm-up.
    """
    is_found_by_monitor = cause.endswith("_mismatch") and reading.aligner and reading.aligner.owner == "monitor"
    return progress.data_patience if is_found_by_monitor or cause == "unknown_tokens" else progress.patience


def _shows_learning(reading: ProbeResult, before: Verdict) -> bool:
    """Return whether wrong texts raise the loss enough to show learning, with the live or the EMA weights."""
    # The bar is lower for staying than for arriving, so that the verdict does not flicker.
    needed, errors = (needed_gap(reading) / 2, 2) if before.state == "learning" else (needed_gap(reading), 3)
    return any(
        gap.value >= max(needed, errors * gap.error) and gap.clips >= _FEWEST_CLIPS_TO_PASS
        for gap in (reading.gap, reading.ema_gap)
    )


def _fault(reading: ProbeResult, progress: TrainingProgress, before: Verdict) -> str | None:
    """Return why the measurements suggest that the text is not learned, or None if a healthy run may look so."""
    if (reading.leak or 0) > _LEAK:
        return "target_leak"
    if _failing_groups(reading, progress):
        return "source_mismatch"
    # A few clips can show a gap by chance, and then the aligner's many clips count for more.
    is_learning = _shows_learning(reading, before)
    if is_learning and reading.gap.clips >= _FEWEST_CLIPS_TO_FAIL:
        return _fault_in_speech(reading, progress, before)
    if not is_learning and reading.embedding and reading.embedding.unknown_share > 0.5:
        return "unknown_tokens"
    if _transcripts_mismatch(reading, progress):
        return "transcripts_mismatch"
    if is_learning:
        return _fault_in_speech(reading, progress, before)
    return _why_no_gap(reading, progress) if reading.gap.clips >= _FEWEST_CLIPS_TO_FAIL else None


def _transcripts_mismatch(reading: ProbeResult, progress: TrainingProgress) -> bool:
    """Return whether the monitor's own aligner is trained, and still tells right from wrong texts only by chance."""
    aligner = reading.aligner
    if not aligner or aligner.owner != "monitor" or aligner.updates < aligner.needed_updates:
        return False
    if data_is_sound(aligner.gap) or aligner.gap.clips < FEWEST_CLIPS_TO_JUDGE_DATA or _best_group_gap(reading):
        return False
    return aligner.wins < _WINS_BY_CHANCE


def _fault_in_speech(reading: ProbeResult, progress: TrainingProgress, before: Verdict) -> str | None:
    """Return what is wrong with the samples or durations of a model that does use its text, or None."""
    if before.has_spoken and reading.speech and has_faded(reading.speech):
        return "speech_faded"
    durations = reading.durations
    if not durations or progress.done < progress.patience or reading.gap.clips < _FEWEST_CLIPS_TO_FAIL:
        return None
    if durations.correlation < _LEAST_DURATION_CORRELATION:
        return "durations_not_learned"
    return None if 1 / _MOST_DURATION_DRIFT < durations.ratio < _MOST_DURATION_DRIFT else "durations_drifted"


def _reaches(speech: SpeechResult | None, bar: SpeechResult) -> bool:
    return speech is not None and speech.level >= bar.level and speech.contrast >= bar.contrast


def _why_no_gap(reading: ProbeResult, progress: TrainingProgress) -> str | None:
    """Return why wrong texts do not raise a model's loss, or None if it may just need more time."""
    embedding = reading.embedding
    if embedding and embedding.spread < _COLLAPSED_SPREAD:
        return "embedding_collapsed"
    surely_small = max(reading.gap.at_most, reading.ema_gap.at_most) < GAP_OF_LEARNING
    barely_moved = progress.lr_sum_so_far < _LEAST_LR_SUM
    # If a run is too short for a verdict, its length is at fault and not its learning rate.
    is_long_enough = progress.planned >= progress.patience
    never_will = (
        is_long_enough and progress.lr_sum_planned < _LEAST_LR_SUM
    ) or progress.peak_learning_rate < _LEAST_LEARNING_RATE
    if surely_small and barely_moved and never_will:
        return "learning_rate_too_low"
    if progress.done <= progress.warmup_updates:
        return None
    if not reading.text_has_effect:
        return "text_not_connected"
    if embedding and embedding.gradient == 0 and not embedding.is_frozen:
        return "text_always_dropped"
    overdue = not barely_moved and progress.done >= _decoder_patience(reading, progress)
    if surely_small and overdue and (reading.aligner is None or data_is_sound(reading.aligner.gap)):
        return "decoder_ignores_text"
    return None


def _decoder_patience(reading: ProbeResult, progress: TrainingProgress) -> int:
    """Return the updates to wait before the monitor declares that the decoder ignores its text.

    A decoder that has to find the alignment by itself is slow to start even when it is healthy.
    """
    wait = 3 * progress.patience if reading.model_aligns else max(10 * progress.patience, progress.planned // 4)
    return progress.aided_after + wait


def _failing_groups(reading: ProbeResult, progress: TrainingProgress) -> list[str]:
    """Return the datasets, languages or folders whose transcripts fail to align after enough training, as others do."""
    if not ((best := _best_group_gap(reading)) and (aligner := reading.aligner)):
        return []
    patience = _patience("source_mismatch", reading, progress)
    trained = min(progress.done / patience, aligner.updates / aligner.needed_updates)
    return [
        name
        for name, group in reading.groups.items()
        if group.aligner_gap.clips >= _FEWEST_CLIPS_TO_FAIL
        and not data_is_sound(group.aligner_gap)
        and group.aligner_gap.value < best.value / 4
        and best.value - group.aligner_gap.value > 2.5 * math.hypot(best.error, group.aligner_gap.error)
        and group.gap.value < GAP_OF_LEARNING
        and trained * group.share >= 0.4
    ]


def _best_group_gap(reading: ProbeResult) -> Gap | None:
    """Return the largest margin by which right texts align better than wrong ones in any dataset, language or folder.

    It is None if none is clearly large. A corpus that is half wrong can show little margin as a whole.
    """
    gaps = [group.aligner_gap for group in reading.groups.values() if group.aligner_gap.clips >= _FEWEST_CLIPS_TO_FAIL]
    large = [gap for gap in gaps if gap.value >= max(_ALIGNER_GAP_BEYOND_DOUBT, 2 * gap.error)]
    return max(large, key=lambda gap: gap.value, default=None)


def _reason_to_wait(reading: ProbeResult, progress: TrainingProgress, advice: Mapping[str, str]) -> tuple[str, str]:
    """Return the summary and the advice for when it is too early to tell whether a model is learning its text."""
    wait = advice["ended"] if progress.done >= progress.planned else "Let it train."
    is_sound = reading.aligner and data_is_sound(reading.aligner.gap)
    if reading.gap.clips < _FEWEST_CLIPS_TO_FAIL:
        known = "The transcripts fit their audio. " if is_sound else ""
        return (
            f"{known}{reading.gap.clips} validation clips are too few to judge the model. {advice['few_clips']}",
            wait,
        )
    if is_sound and (progress.done > progress.warmup_updates or progress.done >= progress.data_patience):
        summary = "The transcripts fit their audio, and the decoder has not begun to use them yet."
        needs_aid = not reading.model_aligns and progress.done >= progress.data_patience
        return summary, f"{advice['unaided']} Otherwise: {wait[0].lower()}{wait[1:]}" if needs_aid else wait
    if progress.done <= progress.warmup_updates:
        return "The learning rate is still warming up.", wait
    return "The text gap is not clear yet.", wait


def _evidence(reading: ProbeResult) -> list[str]:
    """Describe the monitor's measurements of a model's use of its text in sentences for the user."""
    averaged = "" if reading.ema_gap == reading.gap else f" ({reading.ema_gap} with the averaged weights)"
    lines = [
        f"With another clip's text, the loss on {reading.gap.clips} validation clips rises by {reading.gap}"
        f"{averaged}. Learning shows as {needed_gap(reading):.0%} or more."
    ]
    if (reading.leak or 0) > _LEAK:
        lines.insert(0, f"Altering frames that should be hidden changes their prediction by {reading.leak:.1%}.")
    if aligner := reading.aligner:
        lines.append(
            f"The {aligner.owner}'s aligner fits the wrong text worse by {aligner.gap}, after {aligner.updates} "
            f"updates. Sound data shows as {ALIGNER_GAP_OF_SOUND_DATA:.0%} or more. On {aligner.gap.clips} clips, it "
            f"prefers the right text {aligner.wins:.0%} of the time."
        )
    else:
        lines.append("The transcripts were not checked, because the monitor was given no training examples.")
    if durations := reading.durations:
        lines.append(
            f"The predicted durations add up to {durations.ratio:.2f} times the aligner's, and their correlation "
            f"with them is {durations.correlation:.2f}."
        )
    if speech := reading.speech:
        lines.append(
            f"Beside their recordings, the samples' level is {speech.level:+.0f} dB, and they vary "
            f"{speech.contrast:.2f} times as much over time."
        )
    # A source and its one language are the same clips, and share a line.
    names_by_figures = defaultdict(list)
    for name, group in reading.groups.items():
        if group.gap.clips >= _FEWEST_CLIPS_TO_PASS:
            names_by_figures[group.gap, group.aligner_gap].append(name)
    for (gap, aligner_gap), (name, *same) in names_by_figures.items():
        others = f" ({', '.join(same)})" if same else ""
        of_aligner = f" and the aligner's {aligner_gap}" if aligner_gap.clips else ""
        lines.append(f"On {gap.clips} clips of {name}{others}, the gap is {gap}{of_aligner}.")
    if embedding := reading.embedding:
        unknown = f"; {embedding.unknown_share:.1%} of the symbols are unknown" if embedding.unknown_share else ""
        lines.append(
            f"The text embedding has gradient {embedding.gradient:.2g}, drift {embedding.drift:.1%}, effective rank "
            f"{embedding.effective_rank:.1f} and spread {embedding.spread:.2f}{unknown}."
        )
    return lines
