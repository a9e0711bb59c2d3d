"""From each layout's files, through `prepare` and the loader, to a batch."""

import pickle

import pytest
import torch

from tests.support import corpora
from tests.support import large_corpora as large
from tests.support.corpora import CLIPS, put
from tests.support.recordings import audio_bytes, av_bytes, pitch, samples_of, tone
from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch
from tts_ds.config.schema import AudioConfig, DataConfig, TextConfig
from tts_ds.data.corpus import LAYOUTS, open_corpus
from tts_ds.data.format.index import Index
from tts_ds.data.loading.decode import ClipReader
from tts_ds.data.loading.fetch import SpanReader
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.data.sampling.sources import open_sources
from tts_ds.text.tokenizer import Tokenizer

# The writer, the layout that it is, and the source of the last clip.
CASES = [
    (corpora.pipe, "pipe", "take 2.3.wav"),
    (corpora.ljspeech, "ljspeech", "wavs/LJ-3.wav"),
    (corpora.audio_folder, "audio-folder", "dev/1.wav"),
    (corpora.tortoise, "tortoise", "audio/3.wav"),
    (corpora.styletts2, "styletts2", "wavs/3.wav"),
    (corpora.vits, "vits", "DUMMY2/3.wav"),
    (corpora.gpt_sovits, "gpt-sovits", "3.wav"),
    (corpora.piper, "vits", "wav/u3.wav"),
    (corpora.start_and_end, "pipe", "long.wav#t=7,8.25"),
    (corpora.segments, "segments", "long.wav#t=7,8.25"),
    (corpora.side_by_side, "side-by-side", "26/take 2.3.wav"),
    (corpora.vctk, "vctk", "wav48_silence_trimmed/26/26_003_mic1.flac"),
    (corpora.parquet, "parquet", "data/test-00000-of-00001.parquet#row=1"),
    (corpora.librispeech, "librispeech", "dev-clean/26/198/26-198-0003.flac"),
    (corpora.libritts, "libritts", "dev-clean/26/198/26_198_000000_000003.wav"),
    (corpora.mls, "mls", "mls_german_opus/dev/audio/26/198/26_198_000003.opus"),
    (corpora.common_voice, "common-voice", "cv-corpus/de/clips/3.mp3"),
    (corpora.nemo, "nemo", "long.flac#t=7,8.25"),
    (corpora.lhotse, "lhotse", "long.wav#t=7,8.25&channel=1"),
    (corpora.shar, "lhotse", "recording.000001.tar/take.3.flac"),
    (corpora.kaldi, "kaldi", "audio/long one.wav#t=7,8.25"),
    (large.libriheavy, "lhotse", "download/librilight/small/19/book.flac#t=7,8.25"),
    (large.libriheavy_parquet, "parquet", "train-00000.parquet#row=4"),
    (large.hifitts_2, "nemo", "audio_22khz/26/1/3.flac"),
    (large.hifi_tts, "hifi-tts", "audio/26_clean/1/3.flac"),
    (large.gigaspeech, "gigaspeech", "audio/podcast/P0001/POD1.flac#t=7,8.25"),
    (large.gigaspeech_parquet, "parquet", "train-00000.parquet#row=4"),
    (large.emilia, "emilia", "raw/DE/DE_B00001/26/mp3/3.mp3"),
    (large.fleurs, "parquet", "train-00000.parquet#row=4"),
    (large.voxpopuli, "parquet", "train-00000.parquet#row=4"),
]
WITHOUT_SPEAKERS = ("ljspeech", "tortoise", "side_by_side", "gigaspeech", "gigaspeech_parquet", "fleurs")
LANGUAGES = dict.fromkeys(["parquet", "mls", "common_voice", "nemo", "lhotse", "shar", "emilia", "voxpopuli"], "de")
LANGUAGES |= dict.fromkeys(["libriheavy", "hifi_tts", "gigaspeech", "fleurs"], "en") | {"gpt_sovits": "ja"}


def batch_of(corpus, shards, **options):
    """A batch with every clip in it, its tokenizer, and the index."""
    prepare(corpus, shards, PrepareOptions(workers=1, held_out=0, shard_clips=3, **options))
    data = DataConfig(path=str(shards), batch_seconds=8)
    sources, index = open_sources(data), Index(shards)
    tokenizer = Tokenizer.train(TextConfig(), index.summary.symbols, index.sample_texts())
    mel = MelSettings.of(AudioConfig(), index.summary.sample_rate)
    reader, plan = ClipReader(SpanReader(sources, data), tokenizer, mel.sample_rate), GlobalSampler(sources, data, 0)
    clips = {clip.source: clip for update in (1, 2) for clip in reader.read_whole(plan.update(update))}
    return Batch(list(clips.values()), MelSpectrogram(mel), torch.device("cpu")), tokenizer, index


def heard(batch, tokenizer, rate):
    """Each text, with the pitch and the seconds of its audio."""
    found = {}
    for row in range(len(batch)):
        samples = batch.waveform[row, : batch.sample_lengths[row]].numpy()
        text = tokenizer.decode(batch.tokens[row, : batch.token_lengths[row]])
        found[text] = (round(pitch(samples, rate), -1), len(samples) / rate)
    return found


@pytest.mark.parametrize(("write", "layout", "source"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_layout_reaches_a_batch(tmp_path, write, layout, source):
    folder = write(tmp_path / "corpus") or tmp_path / "corpus"
    corpus = open_corpus(folder)
    entries = list(corpus.entries())
    assert corpus.layout == layout
    assert [entry.line for entry in entries] == sorted({entry.line for entry in entries})
    assert [entry.text for entry in open_corpus(folder, layout).entries()] == [entry.text for entry in entries]
    assert max(len(pickle.dumps(entry)) for entry in entries) < 2000

    # Some layouts have clips in a dev or test split, which test_splits.py shows to stay out by default.
    batch, tokenizer, index = batch_of(folder, tmp_path / "shards", all_splits=True)
    assert (len(batch), index.summary.skipped, index.summary.sample_rate) == (4, {}, 8000)
    assert heard(batch, tokenizer, 8000) == {clip.text: (clip.hertz, clip.seconds) for clip in CLIPS}
    assert {clip.text: clip.source for clip in batch.clips}[CLIPS[3].text] == source
    assert {clip.language for clip in batch.clips} == {LANGUAGES.get(write.__name__, "")}
    speakers = {clip.text: "" if write.__name__ in WITHOUT_SPEAKERS else clip.speaker for clip in CLIPS}
    assert {sample.text: sample.speaker for sample in samples_of(index)} == speakers
    assert (index["quality"] == 3.5).all() == (write in (corpora.parquet, large.emilia))


def test_every_layout_has_a_case():
    assert {layout for _, layout, _ in CASES} == set(LAYOUTS)


def test_lengths_come_from_the_decoded_audio(tmp_path):
    mp3 = bytearray(av_bytes(tone(1, 16000), 16000, "mp3", "libmp3lame"))
    count = mp3.index(b"Info") + 8
    # Two frames, 72 ms, more than the file has.
    mp3[count : count + 4] = (int.from_bytes(mp3[count : count + 4]) + 2).to_bytes(4)
    put(tmp_path / "corpus/a.mp3", bytes(mp3))
    put(tmp_path / "corpus/b.wav", audio_bytes(tone(2, 48000, 200), 48000))
    for name in ("a.mp3", "b.wav"):
        put(tmp_path / "corpus/list.json", f'{{"audio_filepath": "{name}", "text": "{name}", "duration": 1.5}}')
    batch, tokenizer, index = batch_of(tmp_path / "corpus", tmp_path / "shards", sample_rate=8000)
    found = heard(batch, tokenizer, 8000)
    assert found == {"a.mp3": (440, pytest.approx(1.02, abs=0.03)), "b.wav": (200, 2)}
    assert sorted(index["milliseconds"] / 1000) == pytest.approx([found["a.mp3"][1], 2], abs=1e-3)
    assert sorted(batch.frame_lengths)[0] < 0.53 * batch.mel.shape[1]
