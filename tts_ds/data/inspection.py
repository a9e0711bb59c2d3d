"""What a folder of shards holds, as figures and as text. It reads the index, and the tars only to verify them."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tts_ds.console import clock
from tts_ds.data.index import Index
from tts_ds.data.prepare.skipped import SKIPPED_FILE
from tts_ds.errors import UserError

_MOST_SYMBOLS_SHOWN = 120
_FIX = "Copy the shards again, or run `tts-ds prepare` anew."


def inspect_shards(index: Index) -> dict[str, Any]:
    """The figures that `--json` prints. Counts include the held-out clips."""
    summary = index.summary
    shortest, median, longest = np.percentile(index["milliseconds"], [0, 50, 100]) / 1000
    return {
        "clips": summary.clips,
        "hours": summary.seconds / 3600,
        "speakers": summary.speakers,
        "skipped": summary.skipped,
        "held_out": summary.held_out,
        "sample_rate": summary.sample_rate,
        "languages": [language for language in summary.languages if language],
        "clip_seconds": {"shortest": float(shortest), "median": float(median), "longest": float(longest)},
        "symbols": summary.symbols,
        "shards": len(summary.shards),
        "bytes": sum(shard.size for shard in summary.shards),
        "fingerprint": summary.fingerprint,
    }


def describe(index: Index) -> str:
    facts = inspect_shards(index)
    lengths = "{shortest:.1f} to {longest:.1f} s, median {median:.1f} s".format(**facts["clip_seconds"])
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in facts["skipped"].items())
    shown = "".join(symbol for symbol in facts["symbols"] if symbol.isprintable() and symbol != " ")
    more = "..." if len(shown) > _MOST_SYMBOLS_SHOWN else ""
    lines = {
        "clips": f"{facts['clips']:,} ({facts['held_out']:,} held out), {lengths}",
        "audio": f"{facts['hours']:,.2f} hours ({clock(index.summary.seconds)}) at {facts['sample_rate']} Hz",
        "speakers": f"{facts['speakers']:,}",
        "languages": ", ".join(facts["languages"]) or "not stated",
        "symbols": f"{len(facts['symbols']):,}: {shown[:_MOST_SYMBOLS_SHOWN]}{more}",
        "shards": f"{facts['shards']:,} ({facts['bytes'] / 1e6:,.1f} MB) in {index.location}",
        "skipped": f"{skipped}; listed in {Path(index.location, SKIPPED_FILE)}" if skipped else "none",
    }
    return "\n".join(f"{name:<10} {value}" for name, value in lines.items())


def check_shards(index: Index, every_byte: bool = False) -> None:
    """Raise on the first shard that is missing or of the wrong size, or, with `every_byte`, that has changed."""
    first_row = 0
    for number, shard in enumerate(index.summary.shards):
        path = Path(index.shard_location(number))
        try:
            if (size := path.stat().st_size) != shard.size:
                raise UserError(f"{path} has {size:,} bytes, and should have {shard.size:,}. {_FIX}")
            if every_byte:
                _check_clips(index, path, range(first_row, first_row + shard.clips))
        except OSError as error:
            raise UserError(f"{path} cannot be read ({error.strerror}). {_FIX}") from error
        first_row += shard.clips


def _check_clips(index: Index, path: Path, rows: range) -> None:
    with path.open("rb") as tar:
        for row in rows:
            offset = tar.seek(int(index["offset"][row]))
            if zlib.crc32(tar.read(int(index["size"][row]))) != index["checksum"][row]:
                raise UserError(f"{path} is damaged in the clip at byte {offset:,}. {_FIX}")
