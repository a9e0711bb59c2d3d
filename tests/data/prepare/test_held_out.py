import pytest

from tests.support.recordings import audio_bytes, samples_of, tone, write_tones
from tts_ds.config.schema import DataConfig, SourceConfig
from tts_ds.data.format.index import Index
from tts_ds.data.prepare import PrepareOptions, prepare
from tts_ds.data.prepare.validation_split import held_out_speakers
from tts_ds.data.sampling.sources import open_sources
from tts_ds.errors import UserError


def test_whole_speakers_are_held_out_and_give_no_text(tmp_path):
    options = PrepareOptions(held_out=4, held_out_by="speaker", workers=1, shard_clips=5)
    summary = prepare(write_tones(tmp_path / "corpus", 12), tmp_path / "shards", options)
    index = Index(tmp_path / "shards")
    (speaker,), samples = summary.held_out_speakers, samples_of(index)
    assert index["held_out"].tolist() == [sample.speaker == speaker for sample in samples]
    assert summary.held_out == 4
    assert set(index.sample_texts()) == {sample.text for sample in samples if sample.speaker != speaker}


def test_about_the_wanted_clips_and_never_every_speaker():
    clips = {f"speaker{number}": 5 + number % 40 for number in range(300)}
    assert abs(sum(clips[name] for name in held_out_speakers(clips, 256)) - 256) <= 3
    assert len(held_out_speakers(clips, 10**6)) == 299
    assert held_out_speakers({"large": 900, "small": 700, "": 3}, 10) == {"small"}


def test_one_speaker_is_refused_before_any_work(tmp_path):
    with pytest.raises(UserError, match=r"two speakers.*--held-out-by clip"):
        prepare(write_tones(tmp_path / "corpus", 1), tmp_path / "shards", PrepareOptions(held_out_by="speaker"))
    assert not (tmp_path / "shards").exists()


def test_a_rare_language_gets_validation_clips(tmp_path, monkeypatch):
    monkeypatch.setattr("tts_ds.data.prepare.validation_split._MOST_BY_DEFAULT", 1)
    listing = write_tones(tmp_path / "corpus", 48) / "metadata.csv"
    header, *rows = listing.read_text().splitlines()
    tags = ["en", "de", "fr"] * 16
    listing.write_text("\n".join(map("|".join, [(header, "language"), *zip(rows, tags, strict=True)])))
    prepare(listing, tmp_path / "shards", PrepareOptions(workers=1))
    index = Index(tmp_path / "shards")
    assert sorted(index["language"][index.validation_rows]) == [0, 1, 2]
    assert len(index.sample_texts()) == 45


def shards_of(folder, rows, first_hertz=200, **options):
    """Prepare clips with these (text, speaker), each with audio of its own."""
    folder.mkdir()
    lines = ["audio_file|text|speaker"]
    for number, (text, speaker) in enumerate(rows):
        (folder / f"{number}.wav").write_bytes(audio_bytes(tone(hertz=first_hertz + 7 * number)))
        lines.append(f"{number}.wav|{text}|{speaker}")
    (folder / "metadata.csv").write_text("\n".join(lines), encoding="utf-8")
    prepare(folder, folder / "shards", PrepareOptions(workers=1, **options))
    return Index(folder / "shards")


def held_out_clips(index):
    samples = samples_of(index)
    return sorted((samples[row].text, samples[row].speaker) for row in index.validation_rows)


def test_every_take_of_a_speakers_text_is_held_out_or_none(tmp_path):
    spellings = ("Café no. {}.", "cafe\u0301 no {}", "CAFÉ, NO-{}!")
    rows = [(spelling.format(number), speaker) for spelling in spellings for number in range(8) for speaker in "ab"]
    index = shards_of(tmp_path / "corpus", rows, held_out=9, shard_clips=7)
    utterances = [("".join(filter(str.isdigit, text)), speaker) for text, speaker in held_out_clips(index)]
    assert [utterances.count(each) for each in utterances] == [3] * 9
    assert held_out_clips(shards_of(tmp_path / "reversed", rows[::-1], held_out=9)) == held_out_clips(index)


def test_a_text_with_many_takes_does_not_fill_the_validation_set(tmp_path):
    rows = [(f"yes {number % 6}", "a") for number in range(36)] + [(f"once {number}", "a") for number in range(12)]
    texts = [text for text, _ in held_out_clips(shards_of(tmp_path / "corpus", rows, held_out=8))]
    assert len(set(texts)) == len(texts) == 8


def test_a_corpus_of_few_texts_holds_out_one_of_them_or_none(tmp_path):
    assert shards_of(tmp_path / "five", [(f"word {n % 5}", "a") for n in range(20)]).summary.held_out == 4
    assert shards_of(tmp_path / "one", [("hey", "a")] * 12).summary.held_out == 0
    with pytest.raises(UserError, match=r"same text and speaker.*--held-out 0"):
        shards_of(tmp_path / "asked", [("hey", "a")] * 12, held_out=2)


def test_more_than_the_corpus_has_is_refused_and_a_lower_number_continues(tmp_path):
    corpus = write_tones(tmp_path / "corpus", 6)
    with pytest.raises(UserError, match="--held-out 6 would leave none"):
        prepare(corpus, tmp_path / "shards", PrepareOptions(workers=1, held_out=6))
    assert prepare(corpus, tmp_path / "shards", PrepareOptions(workers=1, held_out=2)).held_out == 2


def test_another_source_does_not_train_on_takes_of_a_validation_text(tmp_path):
    rows = [(f"line {number}", "a") for number in range(12)]
    first = shards_of(tmp_path / "first", rows, held_out=3)
    second = shards_of(tmp_path / "second", [*rows, *((text, "b") for text, _ in rows)], 900, held_out=0)
    data = DataConfig(sources={"first": SourceConfig(first.location), "second": SourceConfig(second.location)})
    clips = zip(samples_of(second), open_sources(data)[1].selection.milliseconds(slice(None)), strict=True)
    assert sorted((clip.text, clip.speaker) for clip, length in clips if not length) == held_out_clips(first)


def test_the_default_voice_is_the_training_speaker_with_the_most_audio(tmp_path):
    rows = [(f"line {number}", speaker) for number, speaker in enumerate("abbcccccc")]
    assert shards_of(tmp_path / "all", rows, held_out=0).speaker_names()[0] == "c"
    index = shards_of(tmp_path / "some", rows, held_out=8, held_out_by="speaker")
    assert index.speaker_names()[0] not in index.summary.held_out_speakers


def test_a_speaker_who_may_be_another_is_never_held_out(tmp_path):
    corpus, options = write_tones(tmp_path / "corpus", 12), PrepareOptions(workers=1, held_out=8, held_out_by="speaker")
    header, *rows = (corpus / "metadata.csv").read_text().splitlines()

    def prepared_with(distinct, name):
        marked = [f"{row}|{int(row.endswith(distinct) or number > 2)}" for number, row in enumerate(rows)]
        (corpus / "metadata.csv").write_text("\n".join([f"{header}|distinct_voice", *marked]))
        return prepare(corpus, tmp_path / name, options)

    assert prepared_with("speaker1", "one").held_out_speakers == ["speaker1"]
    with pytest.raises(UserError, match="No speaker can be held out"):
        prepared_with("nobody", "none")
