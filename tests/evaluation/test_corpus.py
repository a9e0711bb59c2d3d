import shutil

import pytest
import soundfile

from tests.support.tones import write_tone_corpus
from tts_ds.audio.decode import AudioError
from tts_ds.errors import UserError
from tts_ds.evaluation import sample
from tts_ds.evaluation.cases import check_has_words
from tts_ds.evaluation.corpus import list_clips
from tts_ds.evaluation.options import Options
from tts_ds.utils import rng

SEED_TTS = (
    'one|"Ab," he said.|prompts/p.wav|Café, cd.\ntwo|ab|prompts/p.wav|ef\nthree|ab|prompts/p.wav|gh|prompts/p.wav\n'
)
LIBRISPEECH_PC = "19-198-0001\t0.9\tAb, ab.\t19-227-0002\t1.1\tCd; cd!\n"


def cases(corpus, **options):
    return [clip.read() for clip in list_clips(Options("run", str(corpus), **options))]


@pytest.fixture
def corpus(tmp_path):
    folder = write_tone_corpus(tmp_path / "corpus", clips=6)
    copies = [
        "prompts/p.wav",
        "wavs/one.wav",
        "test-clean/19/198/19-198-0001.flac",
        "test-clean/19/227/19-227-0002.flac",
    ]
    for number, name in enumerate(copies):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, *soundfile.read(folder / f"wavs/{number:04d}.wav"))
    return folder


@pytest.mark.parametrize(
    "saved",
    [
        SEED_TTS.encode(),
        SEED_TTS.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        SEED_TTS.replace("|", " | ").replace("/", "\\").encode("utf-16"),
        SEED_TTS.replace("|", "\t").replace('"Ab," he said.', '"""Ab,"" he said."').encode(),
    ],
)
def test_a_seed_tts_list_gives_prompts_and_the_recordings_that_exist(corpus, saved):
    (corpus / "meta.lst").write_bytes(saved)
    one, two, three = cases(corpus / "meta.lst")
    assert (one.source, one.text, one.prompt_text) == ("wavs/one.wav", "Café, cd.", '"Ab," he said.')
    assert len(one.prompt.samples) == soundfile.info(corpus / "prompts/p.wav").frames
    assert len(one.recording.samples) == soundfile.info(corpus / "wavs/one.wav").frames
    assert (two.text, two.recording, three.source) == ("ef", None, "prompts/p.wav")


def test_bad_rows_of_a_list_are_named_and_cost_only_themselves(corpus):
    (corpus / "meta.lst").write_text(f"just|two\n{SEED_TTS}four|ab|gone.wav|cd\nfive|ab|prompts/p.wav|?!\n")
    listed = list_clips(Options("run", str(corpus)))
    assert listed[1].read().text == "Café, cd."
    for place, reason in [(0, "malformed_row"), (4, "missing_audio"), (5, "empty_text")]:
        with pytest.raises(AudioError) as failure:
            check_has_words(listed[place].read().text)
        assert failure.value.reason == reason
        assert f"line {place + 1} " in listed[place].name


def test_a_table_of_the_same_shape_is_not_taken_for_prompts(corpus):
    (corpus / "table.csv").write_text("id,speaker,audio,text\none,Ann Lee of York,wavs/0000.wav,abc\n")
    assert [(case.text, case.prompt) for case in cases(corpus / "table.csv")] == [("abc", None)]
    (corpus / "list.txt").write_text("My list\n\none|so Ann Lee said|wavs/0000.wav|abc\n")
    assert list_clips(Options("run", str(corpus / "list.txt")))[1].read().prompt_text == "so Ann Lee said"


def test_a_librispeech_pc_list_finds_its_audio_or_says_where_it_should_be(corpus):
    (corpus / "pc.lst").write_text(LIBRISPEECH_PC)
    (case,) = cases(corpus / "pc.lst")
    assert (case.source, case.text, case.prompt_text) == ("19/227/19-227-0002.flac", "Cd; cd!", "Ab, ab.")
    assert len(case.prompt.samples) == soundfile.info(corpus / "wavs/0002.wav").frames
    shutil.rmtree(corpus / "test-clean")
    with pytest.raises(UserError, match=r"test-clean/19/198/19-198-0001\.flac"):
        cases(corpus / "pc.lst")


def test_a_list_its_shards_and_their_bare_tars_give_the_same_clips(tone_shards):
    def seen(corpus, **options):
        return [(case.source, case.text, case.recording.samples.tobytes()) for case in cases(corpus, **options)]

    corpus, tars = tone_shards.parent / "corpus", tone_shards / "shard-{000000..000002}.tar"
    assert len(everything := seen(corpus)) == 48
    assert everything == sorted(seen(tone_shards)) == sorted(seen(tars))
    assert len(five := seen(corpus, clips=5)) == 5
    assert everything[:5] != five == sorted(five)
    assert len(set(seen(tone_shards, clips=5))) == 5
    assert len(seen(tone_shards, held_out=True)) == 2
    with pytest.raises(UserError, match="--held-out needs shards"):
        seen(corpus, held_out=True)


def test_a_huge_corpus_is_refused_unless_it_is_sampled(tmp_path, corpus, monkeypatch):
    monkeypatch.setattr("tts_ds.evaluation.corpus.MOST_CLIPS", 5)
    with pytest.raises(UserError, match="--clips"):
        cases(corpus / "metadata.csv")
    assert len(cases(corpus / "metadata.csv", clips=5)) == 5


@pytest.mark.parametrize(("size", "count"), [(0, 3), (3, 3), (1000, 7), (1000, 200)])
def test_a_sample_is_the_same_from_a_stream_as_from_a_count_in_blocks_of_any_size(size, count, monkeypatch):
    expected = sorted(rng.permutation(rng.key_of("evaluation sample"), size)[:count].tolist())
    monkeypatch.setattr(sample, "_INDEXES_AT_ONCE", 64)
    monkeypatch.setattr(sample, "_ITEMS_AT_ONCE", 50)
    assert sample.sampled_indexes(size, count).tolist() == sample.sampled_items(iter(range(size)), count) == expected
