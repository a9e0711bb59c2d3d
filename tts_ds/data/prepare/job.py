"""The work that `prepare` has to do for one corpus, whether it writes shards or indexes tars."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tts_ds.data.prepare.part import Part
from tts_ds.features import Features

# A function that makes one part. It reports its progress by calling its argument with each further amount done.
Task = Callable[[Callable[[int], object]], None]


@dataclass(frozen=True)
class Job:
    """The work of `prepare` on one corpus: the shards that it is cut into, and the tasks that write or index them."""

    # What must be the same, besides the options, for a later command to continue the job. People read the keys.
    identity: dict[str, Any]
    # A description for people of how the corpus was read: see reading.py.
    reading: str
    # Each part's size, in `unit`.
    sizes: dict[Part, int]
    unit: str
    # Returns the tasks that make the given parts, which must be in ascending order.
    tasks: Callable[[Sequence[Part]], Iterator[Task]]
    # Returns those of the given finished parts whose audio has changed since they were made.
    outdated: Callable[[Sequence[Part]], list[Part]] = lambda parts: []
    # The kind of each array that the tars hold, by its name.
    features: dict[str, Features] = field(default_factory=dict)
    has_audio: bool = True
