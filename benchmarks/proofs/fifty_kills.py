"""Kills a run fifty times on one layout and fifty times on changing ones, as tests/harness/kills.py does five times.

python -m benchmarks.proofs.fifty_kills
"""

import json
import tempfile
from pathlib import Path

from tests.harness.kills import check_kills
from tests.support.tones import write_tone_corpus
from tts_ds.data.prepare import PrepareOptions, prepare

KILLS = 50

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="kills-") as scratch:
        work = Path(scratch)
        prepare(write_tone_corpus(work / "corpus"), work / "shards", PrepareOptions(workers=1))
        same, changing = check_kills(work / "shards", work, KILLS)
    print(json.dumps({"kills": KILLS, "inside_a_save": {"same_layout": same, "changing_layouts": changing}}))
