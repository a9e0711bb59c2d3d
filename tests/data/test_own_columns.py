"""A corpus's numeric columns, from its list to a recipe's filter."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from webdataset import TarWriter

from tests.support.tones import write_tone_corpus
from tts_ds.config.schema import DataConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.sources import open_sources
from tts_ds.score.parts import samples_at


@pytest.mark.parametrize("name", ["list.csv", "list.jsonl", "list.parquet", "list.tar"])
def test_they_are_kept_by_row_and_filter(tmp_path, name):
    write_tone_corpus(tmp_path, 8)
    rows = [
        {
            "file_name": f"wavs/{n:04d}.wav",
            "text": "a, b" + "c" * n,
            "SNR (dB)": None if n == 0 else n + 0.5,
            "wer": n,
            "note": "x",
        }
        for n in range(8)
    ]
    path = tmp_path / name
    if name == "list.csv":
        path.write_text("\n".join([",".join(rows[0]), *(",".join(str(v or "") for v in row.values()) for row in rows)]))
    elif name == "list.jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif name == "list.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        with TarWriter(str(path)) as tar:
            for n, row in enumerate(rows):
                tar.write({"__key__": str(n), "wav": (tmp_path / row["file_name"]).read_bytes(), "json": row})
    prepare(path, tmp_path / "shards", PrepareOptions(held_out=0, workers=1, shard_clips=3))
    [source] = open_sources(DataConfig(str(tmp_path / "shards"), min={"snr_db": 3.5}, max={"corpus_wer": 5}))
    assert source.index.summary.columns == ["corpus_wer", "snr_db"]
    kept = samples_at(source.index, np.flatnonzero(source.selection.milliseconds(slice(None))))
    assert sorted(sample.text.count("c") for sample in kept) == [0, 3, 4, 5]
