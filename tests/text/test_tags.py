import pickle
from collections import Counter

import pytest

from tts_ds.config.schema import TextConfig
from tts_ds.errors import UserError
from tts_ds.text import tags
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.tokenizer import Tokenizer

TEXTS = ["we laugh [laugh] at a throat", "[Clears  throat] we [laugh]."] * 20
TAGS = ("[laugh]", "[clears throat]")


@pytest.mark.parametrize("kind", ["char", "bpe", "unigram"])
def test_a_declared_tag_is_one_token(kind):
    config = TextConfig(kind=kind, tags=("Laugh", "[clears throat]"))
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.train(config, Counter("".join(TEXTS)), TEXTS)))
    pieces = tokenizer.pieces("we[LAUGH]laugh [clears throat]")
    assert [piece for piece in pieces if "[" in piece] == list(TAGS)
    assert "".join(pieces) == " we [laugh] laugh [clears throat]"


def test_a_fine_tune_adds_tags_after_its_sources_tokens():
    source = Tokenizer.train(TextConfig(), Counter("we"), [])
    tuned = Tokenizer(source.model, FrontEnd(tags=TAGS), source.unseen).extended("x")
    assert tuned.symbols == [*source.symbols, *TAGS, "x"]
    assert tuned.unseen == set(range(source.size, tuned.size))


def test_a_tag_is_neither_normalised_nor_phonemized_nor_a_word():
    front_end = FrontEnd("en-us", normalizer="standard", language="en", tags=TAGS)
    assert front_end.spelled("Yes [laugh] no") == "jˈɛs [laugh] nˈoʊ"
    assert front_end.normalized("Yes [laugh] no") == "Yes no"


@pytest.mark.parametrize("name", ["", "[]", "pause 1", "a]b", "<laugh>"])
def test_what_can_be_no_tag_is_refused(name):
    with pytest.raises(UserError, match="cannot be a tag"):
        tags.declared([name])
