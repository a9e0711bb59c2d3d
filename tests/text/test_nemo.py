"""The normaliser that asks NeMo's grammars, where the extra is installed."""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tts_ds import UserError
from tts_ds.text import spoken
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.spoken import nemo

# Chinese has the grammar that is quickest to build.
TEXT = "2024-05-17，3/50，2024/05，2个"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(nemo, "LIBRARY", "no-such-distribution")
    with pytest.raises(UserError, match=r"pip install '\.\[nemo\]'"):
        spoken.NemoNormalizer()


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("nemo_text_processing"), reason="needs the extra nemo")
def test_workers_share_one_cached_grammar(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    training, speaking = (FrontEnd(normalizer="nemo", language="zh", purpose=each) for each in spoken.Purpose)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        trained, said = (pool.submit(each.reading, TEXT) for each in (training, speaking))
    assert trained.result().text == "二零二四年五月十七日，3/50，2024/05，两个"
    assert said.result().text == "二零二四年五月十七日，五十分之三，2024/05，两个"
    assert [span.verdict for span in said.result().spans] == ["sure", "unsure", "refused", "sure"]

    built = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.far")}
    assert built and speaking.reading(TEXT) == said.result()
    assert built == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.far")}
    assert "nemo-text-processing" in training.state()["text_libraries"]
