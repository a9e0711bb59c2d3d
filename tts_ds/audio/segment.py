"""A stretch of a long recording."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """The part of a recording that a clip takes, in seconds."""

    start: float
    # Infinity takes all up to the recording's end.
    seconds: float = math.inf
    # The channel to take, counted from 0. None mixes all channels.
    channel: int | None = None
    # How far it may reach past the recording's end. Times are rounded, and were often taken with another decoder.
    overrun_seconds: float = 0.5
    # Lists of cut clips often keep their times in the original recording. A file of this very length is taken whole.
    may_be_cut_out: bool = False

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def __str__(self) -> str:
        """Return the suffix that follows the recording's path in a clip's name, such as `#t=1.5,4`."""
        times = ",".join(f"{time:.4f}".rstrip("0").rstrip(".") for time in (self.start, self.end) if time < math.inf)
        return f"#t={times}" + ("" if self.channel is None else f"&channel={self.channel}")
