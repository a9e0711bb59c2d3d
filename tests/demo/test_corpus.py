from itertools import islice

import pytest

from tts_ds.data.prepare import prepare
from tts_ds.demo.corpus import UNSEEN_SENTENCE, sentences_of_grammar, speak_corpus
from tts_ds.errors import UserError


def test_the_unseen_sentence_is_new_but_its_words_are_not():
    assert UNSEEN_SENTENCE not in sentences_of_grammar()
    first = set(islice(sentences_of_grammar(), 200))
    assert len(first) == 200
    assert set(UNSEEN_SENTENCE.split()) <= set(" ".join(first).split())


def test_the_spoken_corpus_prepares_whole(tmp_path):
    summary = prepare(speak_corpus(tmp_path / "corpus", 6, 8000), tmp_path / "shards")
    assert (summary.clips, summary.skipped, summary.sample_rate, summary.languages) == (6, {}, 8000, ["en"])
    assert 6 < summary.seconds < 18
    with pytest.raises(UserError, match="already holds"):
        speak_corpus(tmp_path / "corpus", 6)
