"""Stand-ins for the capitals and marks that a trained model never saw."""

import re
import unicodedata
from collections.abc import Callable, Collection

# A mark is replaced by the first of its stand-ins that the model knows. If it knows none, the mark is dropped.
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
    """Return the text with each `missing` mark or capital replaced by one that the model knows.

    Other missing symbols stay. So do capitals in IPA, where they are other sounds.
    """
    table = {}
    for symbol in missing:
        if symbol in _STAND_INS:
            dropped = " " if symbol in _BETWEEN_WORDS else ""
            table[symbol] = next(filter(knows, _STAND_INS[symbol]), dropped)
        elif unicodedata.category(symbol) == "Cf":
            table[symbol] = ""
        elif not is_ipa and all(map(knows, symbol.swapcase())):
            table[symbol] = symbol.swapcase()
    return re.sub("  +", " ", text.translate(str.maketrans(table))).strip() if table else text
