"""`segment --tags` on real speech, with a sound between two sentences."""

import numpy as np
import pytest
import soundfile

from tests.segment.test_segment import lines_of, needs_speech, segment
from tests.support.long_recordings import RATE, Spoken, join, sentences, subtitles


@needs_speech
@pytest.mark.slow
def test_a_tag_stays_in_one_clip_with_its_sound(tmp_path):
    first, second = sentences("train")[500:502]
    soundfile.write(
        tmp_path / "sigh.wav", 0.1 * np.random.default_rng(0).standard_normal(RATE) * np.hanning(RATE), RATE
    )
    placed = join([first, Spoken(tmp_path / "sigh.wav", "[sigh]", "K"), second], tmp_path / "in/talk.wav")
    (tmp_path / "in/talk.srt").write_text(subtitles(placed))
    segment(tmp_path / "in", tmp_path / "corpus", "--tags", "laugh,sigh", "--language", "en")
    (line,) = lines_of(tmp_path / "corpus/segments.jsonl", "talk")
    assert line["text"] == f"{first.text} [sigh] {second.text}"
    assert line["start"] < placed[1].start < placed[1].end < line["end"]
