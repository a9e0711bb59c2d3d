"""The frozen first version of the normaliser's rules for Chinese and Japanese, by WeTextProcessing's grammars."""

import re

from tts_ds.text.spoken_1 import numbers
from tts_ds.text.spoken_1.grammars import by_grammar

# What the grammars write, beside the numbers.
CHARACTERS = {
    "zh": "零两幺点分之百秒时年月日号第到至比负正加减乘除等于元角美欧英镑"
    "港韩卢布公里千米厘毫克斤吨升摄氏华度每小平方立上下午",
    "ja": "点分の時秒年月日円割るマイナスプラパーセントドルユロポキメグムチミリッ摂氏度からたす",
}
# The grammars take the comma for the end of a number.
_GROUP_MARK = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# They escape these, and never take that back.
_CLAUSE = re.compile(r'[^"\\\s，。！？；、]+(?: [A-Za-z°%]\S*)?')
_DIGITS = re.compile(r"\d+")


def spoken(text: str, language: str) -> str:
    """Return a Chinese or Japanese text with its numbers written out."""

    def read(clause: re.Match[str]) -> str:
        found = by_grammar(clause[0], language) if _DIGITS.search(clause[0]) else clause[0]
        return _DIGITS.sub(lambda digits: numbers.digit_by_digit(digits[0], language), found)

    return _CLAUSE.sub(read, _GROUP_MARK.sub("", text))
