"""The corpus formats that are one delimited list, such as LJSpeech's.

Quotes are text, and a header sets the columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tts_ds.data.corpus.entry import Entry
from tts_ds.data.corpus.parsing.headerless import Order
from tts_ds.data.corpus.parsing.lines import Line
from tts_ds.data.corpus.parsing.shape import find_shape
from tts_ds.data.corpus.parsing.table import inferred_order, read_table


@dataclass(frozen=True)
class ListLayout:
    """A corpus format that is one delimited list, with the meaning of each column where there is no header."""

    # This is empty for the layout that takes any list with a header.
    order: Order = ()

    def recognises(self, head: list[Line]) -> bool:
        shape = find_shape(head)
        if shape is None or not self.order:
            return shape is not None
        order = () if shape.header else inferred_order(head, shape)
        return order == self.order or (self is LJ_SPEECH and order == TORTOISE.order and not shape.names_files)

    def read(self, path: Path, encoding: str | None) -> Iterator[Entry]:
        return read_table(path, encoding, csv_quoting=False, order=self.order)


# The third column may be missing.
LJ_SPEECH = ListLayout(("audio", "text", "normalised"))
TORTOISE = ListLayout(("audio", "text"))
STYLETTS2 = ListLayout(("audio", "text", "speaker"))
VITS = ListLayout(("audio", "speaker", "text"))
GPT_SOVITS = ListLayout(("audio", "speaker", "language", "text"))
PIPE = ListLayout()
