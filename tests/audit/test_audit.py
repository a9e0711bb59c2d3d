import csv
import json
import shutil
import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import pytest
import torch

from tests.harness.ranks import TINY_FLOW, TOY, command, train_all
from tests.support.tones import write_tone_corpus
from tts_ds.audit.corpus import AuditedCorpus
from tts_ds.audit.options import Options
from tts_ds.audit.run import audit, score_chunks
from tts_ds.audit.scoring import ChunkScorer
from tts_ds.audit.store import AuditFolder
from tts_ds.config.schema import DataConfig, SourceConfig
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.sources import open_sources
from tts_ds.errors import UserError
from tts_ds.models.flow.family import Flow
from tts_ds.runs.checkpoint import CHECKSUMS_FILE, Checkpoint, checksum_line

# They share two runs, which have to be trained first.
pytestmark = pytest.mark.slow

SWAPPED = {"wavs/0000.wav", "wavs/0001.wav", "wavs/0002.wav"}


def shards_with(folder, change, **corpus):
    listing = write_tone_corpus(folder / "corpus", **corpus) / "metadata.csv"
    header, *rows = [line.split("|") for line in listing.read_text().splitlines()]
    for row, text in zip(rows, change([row[1] for row in rows]), strict=True):
        row[1] = text
    listing.write_text("\n".join(map("|".join, [header, *rows])) + "\n")
    prepare(folder / "corpus", folder / "shards", PrepareOptions(held_out=8, workers=1, shard_clips=20))
    return folder / "shards"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tone_shards):
    folder = tmp_path_factory.mktemp("audit")
    shards = shards_with(folder, lambda texts: [*texts[1:3], texts[0], *texts[3:]], seed=1)
    keys = ["train.updates=80", "checkpoint.every=40", "optimizer.learning_rate=1e-2", "model.prior_updates=20"]
    runs = {
        "flow": [TINY_FLOW, f"data.path={shards}", *keys],
        "toy": [TOY, f"data.sources.a.path={shards}", f"data.sources.b.path={tone_shards}"],
    }
    outcomes = train_all(1, runs, folder)
    assert all(outcome.metrics for outcome in outcomes.values())
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "flow", tmp_path / "run")


@pytest.fixture
def audited(capsys):
    def audited(run, **options):
        audit(Options(run, json=True, **options))
        out, err = capsys.readouterr()
        return json.loads(out) | {"said": err}

    return audited


def begin(run, chunks, device="cpu"):
    """An audit in chunks of 8 clips that was killed after a few."""
    checkpoint = Checkpoint.find(run)
    corpus = AuditedCorpus.open(checkpoint, None)
    store = AuditFolder.open(run, checkpoint, corpus, chunk_rows=8)
    scorer = ChunkScorer(checkpoint, corpus, torch.device(device))
    list(score_chunks(scorer, corpus.chunks(8), store.chunks, range(chunks)))
    return store


def test_swapped_texts_come_first_and_training_takes_the_list(run, trained, audited):
    found = audited(run)
    clips = found["clips"]
    assert len({clip["source"] for clip in clips}) == 48 and sum(clip["held_out"] for clip in clips) == 8
    assert [clip["score"] for clip in clips] == sorted((clip["score"] for clip in clips), reverse=True)
    assert {clip["source"] for clip in clips[:12]} > SWAPPED
    suspects = [clip for clip in clips if clip["suspect"]]
    assert suspects == [clip for clip in clips if clip["score"] > round((clips[24]["score"] + 1) / 2, 4)]
    (source,) = open_sources(DataConfig(str(trained / "shards"), exclude=found["suspects_file"]))
    assert source.selection.totals.left_out["in data.exclude"] == sum(not clip["held_out"] for clip in suspects) > 0


def test_only_clips_in_doubt_get_further_wrong_texts(run, audited, monkeypatch):
    passes, text_fit = Counter(), Flow.text_fit

    def counted(model, batch, draws, noise):
        passes.update(clip.source for clip in batch.clips)
        return text_fit(model, batch, draws, noise)

    monkeypatch.setattr(Flow, "text_fit", counted)
    by_passes = defaultdict(list)
    for clip in audited(run)["clips"]:
        by_passes[passes[clip["source"]]].append(clip["decoder"])
    assert by_passes.keys() == {2, 4} and len(by_passes[4]) < len(by_passes[2])
    assert fmean(by_passes[2]) < fmean(by_passes[4])


def test_a_sample_covers_every_source_and_leaves_the_whole_audit_alone(trained, audited, tmp_path, capsys):
    run = shutil.copytree(trained / "toy", tmp_path / "run")
    sample, whole = audited(run, clips=20), audited(run)
    assert (len(sample["clips"]), sample["corpus_clips"], len(whole["clips"])) == (20, 96, 96)
    sampled, every = ({(clip["corpus"], clip["text"]) for clip in found["clips"]} for found in (sample, whole))
    assert sampled < every and {name for name, _ in sampled} == {"a", "b"}
    assert "Only a sample" in Path(sample["suspects_file"]).read_text()
    assert audited(run, clips=1000)["ranking_file"] == whole["ranking_file"] != sample["ranking_file"]
    audit(Options(run, clips=20))
    shown = capsys.readouterr().out
    assert "of a sample" in shown and "data.exclude" not in shown


def test_the_cut_moves_and_no_list_is_ever_replaced(run, audited):
    first = audited(run)
    assert audited(run)["suspects_file"] == first["suspects_file"]
    (listed,) = run.glob("audit/*/suspects*")
    listed.write_text("wavs/0000.wav\n")
    again, quarter = audited(run), audited(run, worst_percent=25)
    above = audited(run, above=first["clips"][5]["score"])
    assert [found["suspects"] for found in (again, quarter, above)] == [first["suspects"], 12, 5]
    assert len({found["suspects_file"] for found in (first, again, quarter, above)}) == 4
    assert listed.read_text() == "wavs/0000.wav\n"


@pytest.mark.parametrize("state", ["learning", "too_early", "not_learning"])
def test_it_warns_unless_the_model_is_learning(run, audited, state):
    path = run / "checkpoints/update-00000080/state.json"
    sums, old_line = path.with_name(CHECKSUMS_FILE), checksum_line(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"monitor": {"state": state}}))
    sums.write_text(sums.read_text().replace(old_line, checksum_line(path)))
    assert ("means little" in audited(run)["said"]) == (state != "learning")


def test_a_continued_audit_keeps_its_work_and_its_checkpoint(run, audited, tmp_path):
    newest = run / "checkpoints/update-00000080"
    newest.rename(tmp_path / "later")
    store = begin(run, chunks=2)
    done = {path: path.stat().st_ino for path in store.path.glob("chunks/*")}
    (tmp_path / "later").rename(newest)
    assert audited(newest)["update"] == 80
    continued = audited(run)
    assert (continued["update"], len(continued["clips"])) == (40, 48)
    assert "2 of 6 chunks" in continued["said"]
    assert done == {path: path.stat().st_ino for path in done}
    assert audited(run)["update"] == 80
    assert len(list(run.glob("audit/*"))) == 2


def test_an_audit_whose_checkpoint_is_gone_starts_anew(run, audited):
    begin(run, chunks=1)
    shutil.rmtree(run / "checkpoints/update-00000080")
    assert audited(run)["update"] == 40


@pytest.mark.parametrize("launcher", ["nproc", "torchrun"])
def test_two_ranks_print_what_one_does(run, audited, tmp_path, launcher):
    other = shutil.copytree(run, tmp_path / "other")
    begin(run, chunks=0)
    begin(other, chunks=1)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    words = {
        "nproc": ["tts-ds", "audit", "--nproc", 2],
        "torchrun": [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m", "tts_ds.audit"],
    }
    done = command(*words[launcher], other, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["clips"] == audited(run)["clips"]


def test_a_model_without_an_aligner_ranks_named_sources(trained, tone_shards, audited, tmp_path):
    found = audited(shutil.copytree(trained / "toy", tmp_path / "run"), worst_percent=10)
    assert len(found["clips"]) == 96
    assert all(clip["aligner"] is None and clip["score"] == clip["decoder"] for clip in found["clips"])
    sources = {"a": SourceConfig(str(trained / "shards")), "b": SourceConfig(str(tone_shards))}
    for source in open_sources(DataConfig(sources=sources, exclude=found["suspects_file"])):
        assert len(source.selection.excluded) == sum(clip["corpus"] == source.name for clip in found["clips"][:10])


def test_other_shards_get_an_audit_of_their_own_and_their_texts_stay_text(run, audited, tmp_path, capsys):
    shards = shards_with(tmp_path, lambda texts: ["=1+1", "@a\x1b[2Jb", *texts[2:]], clips=20, seed=2)
    begin(run, chunks=1)
    found = audited(run, shards=shards)
    assert len(found["clips"]) == 20 and "does not know" in found["said"]
    with Path(found["ranking_file"]).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert [row["source"] for row in rows] == [clip["source"] for clip in found["clips"]]
    assert {"'=1+1", "'@a [2Jb"} <= {row["text"] for row in rows}
    audit(Options(run, shards))
    shown = capsys.readouterr().out
    assert "halfway from the median" in shown and found["suspects_file"] in shown and "\x1b" not in shown


@pytest.mark.parametrize(("content", "message"), [('{"version": 3}', "Upgrade tts_ds"), ("{", "is damaged")])
def test_a_newer_or_damaged_audit_is_explained(run, content, message):
    (begin(run, chunks=0).path / "audit.json").write_text(content)
    with pytest.raises(UserError, match=message):
        audit(Options(run))


@pytest.mark.gpu
def test_a_gpu_gives_the_scores_of_a_cpu(run, tmp_path, gpu_device):
    devices = {"cpu": "cpu", "gpu": gpu_device}
    stores = [begin(shutil.copytree(run, tmp_path / name), 1, device) for name, device in devices.items()]
    lines = [next(store.path.glob("chunks/*")).read_text().splitlines() for store in stores]
    on_cpu, on_gpu = ([json.loads(line)[0] for line in each] for each in lines)
    assert on_gpu == pytest.approx(on_cpu, abs=0.02)
