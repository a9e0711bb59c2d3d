"""What a trained model is given for a capital or a mark that it never saw."""

import re
import unicodedata
from collections.abc import Callable, Collection

# The first that the model knows takes a mark's place. Without any, the mark is dropped.
_STAND_INS = {
    **dict.fromkeys("!?。｡۔।॥։", ".,"),
    **dict.fromkeys(",;:，、､،；：", ",.，"),
    **dict.fromkeys("—–―", "-,"),
    **dict.fromkeys("’‘", "'"),
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys('"\'()[]¿¡*_「」『』《》〈〉（）', ""),
    "！": "!。.", "？": "?。.", "؟": "?.", "…": ".,", ".": "。,", "-": "",
}  # fmt: skip
_BETWEEN_WORDS = "-—–―_"


def with_stand_ins(text: str, missing: Collection[str], knows: Callable[[str], bool], is_ipa: bool) -> str:
    """The other symbols that are `missing` stay. In IPA, a capital is another sound."""
    table = {}
    for symbol in missing:
        if symbol in _STAND_INS:
            table[symbol] = next(filter(knows, _STAND_INS[symbol]), " " * (symbol in _BETWEEN_WORDS))
        elif unicodedata.category(symbol) == "Cf":
            table[symbol] = ""
        elif not is_ipa and all(map(knows, symbol.swapcase())):
            table[symbol] = symbol.swapcase()
    return re.sub("  +", " ", text.translate(str.maketrans(table))).strip() if table else text
