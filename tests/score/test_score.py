"""`score` on real speech, and the filters that read its columns."""

import contextlib
import io
import json
import shutil

import numpy as np
import pytest

from tests.harness.ranks import TOY, train_all
from tests.support import degraded
from tests.support.long_recordings import CORPORA, RATE, excerpts, sentences
from tts_ds.audio.decode import decode
from tts_ds.cli import main
from tts_ds.config.load import load_recipe
from tts_ds.data.format import scores
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.sources import open_sources
from tts_ds.score.parts import samples_at

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CORPORA / "sentences").is_dir(), reason="needs TTS_DS_CORPORA")]


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*map(str, words), "--json"]) == 0
    return json.loads(out.getvalue())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`a` has clean clips, two of them one sentence by two readers. `b` has copies of some, and worse other clips."""
    folder, generator = tmp_path_factory.mktemp("score"), np.random.default_rng(0)
    read = [(decode(each.path, RATE), each.text) for each in (*excerpts()[3:5], *sentences("train")[600:622])]
    corpora = {"a": {f"clean{place}": clip for place, clip in enumerate(read[:18])}, "b": {}, "test": {"same": read[6]}}
    for change, (samples, text) in zip((*degraded.COPIES, *degraded.WORSE), (*read[2:5], *read[20:23]), strict=True):
        corpora["b"][change.__name__] = change(samples, generator), text
    corpora["b"]["misread"] = read[23][0], read[22][1]
    for name, clips in corpora.items():
        prepare(
            degraded.write_corpus(folder / f"{name}-corpus", clips),
            folder / name,
            PrepareOptions(held_out=0, workers=1),
        )
    before, words = files_in(folder), ["score", folder / "a", folder / "b", "--test", folder / "test"]
    shutil.copytree(folder / "b", folder / "unscored")
    assert command(*words, "--part", "1/2") == {"part": "1/2", "merged": False}
    found = command(*words, "--part", "0/2")
    after = files_in(folder)
    assert before.items() <= after.items() and command(*words) == found and files_in(folder) == after
    return folder, found


def kept(*keys):
    return {
        sample.source.removesuffix(".flac")
        for source in open_sources(load_recipe(TOY, ["data.batch_seconds=30", *keys]).data)
        for sample in samples_at(source.index, np.flatnonzero(source.selection.milliseconds(slice(None))))
    }


def test_worse_clips_score_lower_and_each_measure_shows_why(made):
    lines = {line["source"].removesuffix(".flac"): line for line in made[1]["scores"]}
    assert made[1]["clips"] == len(lines) == 25
    clean = [line for name, line in lines.items() if name.startswith("clean")]
    assert (
        max(lines[change.__name__]["quality"] for change in degraded.WORSE)
        < np.median([it["quality"] for it in clean]) - 0.7
    )
    assert lines["band_limited"]["bandwidth"] <= 4100 < 7000 < min(line["bandwidth"] for line in clean)
    assert lines["clipped"]["clipping"] > 0.005 > 10 * np.median([line["clipping"] for line in clean])
    assert all(7 < line["speaking_rate"] < 20 for line in clean)


def test_copies_across_sources_and_of_test_clips_are_found_and_left_out(made):
    folder, found = made
    pairs = {
        frozenset(name.removesuffix(".flac") for name in (it["source"], it["of"])): it["kind"]
        for it in found["duplicates"]
    }
    copies = {
        frozenset((f"clean{place}", change.__name__)): "training" for place, change in enumerate(degraded.COPIES, 2)
    }
    assert pairs == copies | {frozenset(("clean6", "same")): "test"}
    both = [f"data.sources.{name}.path={folder / name}" for name in "ab"]
    assert all(len(pair & kept(*both)) == 1 for pair in copies) and len(kept(*both)) == 21
    assert len(kept(*both, "data.keep_duplicates=true")) == 24


def test_recipes_filter_by_any_score_and_inspect_says_what_that_keeps(made, tmp_path):
    shards = shutil.copytree(made[0] / "unscored", tmp_path / "b")
    command("score", shards)
    command("score", shards, "--asr", "facebook/wav2vec2-base-960h")
    everything = kept(path := f"data.path={shards}")
    assert everything - kept(path, "data.min.bandwidth=5000", "data.max.clipping=0.004") == {"band_limited", "clipped"}
    assert "misread" in everything - kept(path, "data.max.wer=0.8") and "quieter" in kept(path, "data.max.wer=0.3")
    assert kept(path, "data.min_quality=3.5") == kept(path, "data.min.quality=3.5") < everything
    facts, index = command("inspect", shards, "--min", "bandwidth=5000"), Index(shards)
    wide = index["milliseconds"][scores.values(index, "bandwidth", 1) >= 5000].sum() / 3.6e6
    assert facts["hours_kept"]["all"] == pytest.approx(wide) and facts["scores"]["bandwidth"]["percentiles"]["5"] < 4100


def test_a_run_stays_with_the_scores_that_it_began_with(made, tmp_path):
    shards = shutil.copytree(made[0] / "a", tmp_path / "a")
    toy = [TOY, f"data.path={shards}", "data.batch_seconds=30", f"run.dir={tmp_path}/run"]
    first = train_all(1, {"first": [*toy, "train.stop_at=2"]}, tmp_path)["first"]
    shutil.copytree(made[0] / "unscored", tmp_path / "test")
    assert [line["kind"] for line in command("score", shards, "--test", tmp_path / "test")["duplicates"]] == [
        "test"
    ] * 4
    assert len(command("score", shards)["duplicates"]) == 4
    runs = {"on": [*toy, "train.stop_at=3"], "changed": [*toy, "data.min.mos=1", "run.allow_data_change=true"]}
    runs = train_all(
        1, runs | {"misspelt": [*toy[:-1], "data.min.moss=3"], "unmeasured": [*toy[:-1], "data.max.wer=1"]}, tmp_path
    )
    assert all("17 clips" in each.log and "1 copies of validation or test" in each.log for each in (first, runs["on"]))
    assert "14 clips" in runs["changed"].log
    assert "Did you mean mos?" in runs["misspelt"].error and "--asr MODEL" in runs["unmeasured"].error
