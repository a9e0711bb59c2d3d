import random

import pytest

from tts_ds.audit.merge import merge
from tts_ds.audit.store import AuditFolder, Manifest, ScoredClip
from tts_ds.errors import UserError


@pytest.fixture
def chunked(tmp_path):
    rng = random.Random(0)
    scores = [rng.choice([0.0, 1e-06, 0.5, 0.75, 2.0]) for _ in range(100)]
    clips = [ScoredClip(score, 1, None, "data", f"{n}.wav", "a\n\udce9я", 1.0, False) for n, score in enumerate(scores)]
    (tmp_path / "chunks").mkdir()
    paths = [tmp_path / f"chunks/{number}" for number in range(20)]
    for number, path in enumerate(paths):
        worst_first = sorted(clips[5 * number :][:5], key=lambda clip: -clip.score)
        path.write_bytes(b"".join(clip.to_line() for clip in worst_first))
    return AuditFolder(tmp_path, tmp_path, Manifest("", "", {}, 5)), paths, clips


@pytest.mark.parametrize("files_at_once", [2, 7, 20])
def test_any_number_of_rounds_gives_a_stable_sort(chunked, files_at_once):
    store, paths, clips = chunked
    merge(store, paths, 100, files_at_once)
    assert list(store.ranked_clips()) == sorted(clips, key=lambda clip: -clip.score)
    assert sorted(path.name for path in store.path.iterdir()) == ["chunks", "ranked.jsonl"]


@pytest.mark.parametrize("kept", [0, 3, -5])
def test_a_chunk_that_is_cut_short_never_becomes_a_ranking(chunked, kept):
    store, paths, _ = chunked
    paths[3].write_bytes(paths[3].read_bytes()[:kept])
    with pytest.raises(UserError, match="is damaged"):
        merge(store, paths, 100)
    assert not store.ranked.exists()
