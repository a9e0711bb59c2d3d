"""The four clips of corpora.py, laid out as the large corpora are published."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.corpora import CLIPS, cut, long_recording, put, put_cuts
from tests.support.recordings import audio_bytes


def for_recognition(text):
    return "".join(symbol for symbol in text.lower() if symbol.isalnum() or symbol == " ")


def spelled_marks(text):
    return text.replace(",", " <COMMA>").replace("k.", "k <PERIOD>")


def put_parquet(top, columns_of, **features):
    rows = [{"audio": {"bytes": clip.file(), "path": f"{clip.number}.wav"}} | columns_of(clip) for clip in CLIPS]
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    top.mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows, metadata=described), top / "train-00000.parquet")


def libriheavy(top):
    source = {"type": "file", "channels": [0], "source": "download/librilight/small/19/book.flac"}
    put(top / source["source"], audio_bytes(long_recording(), container="FLAC"))
    cuts = [cut(str(clip.number), clip.start, clip.seconds, source, 10, [(clip, 0)]) for clip in CLIPS]
    for (supervision,) in (each["supervisions"] for each in cuts):
        text = supervision.pop("text")
        supervision |= {"language": "English", "custom": {"texts": [text, text.upper()], "pre_texts": ["Before", "B"]}}
    put_cuts(top / "libriheavy_cuts_small.jsonl.gz", cuts)


def libriheavy_parquet(top):
    def columns_of(clip):
        texts = {"text_original": clip.text, "text_transcription": clip.text.upper()}
        return {"id": "small/19/book_0", "audio_duration": clip.seconds, "speaker_id": clip.speaker} | texts

    put_parquet(top, columns_of)


def hifitts_2(top):
    put(top / "chapters_22khz.json", json.dumps({"url": "a", "chapter_filepath": "19/1.flac", "utterances": []}))
    for clip in CLIPS:
        name = f"{clip.speaker}/1/{clip.number}.flac"
        put(top / "audio_22khz" / name, clip.file("FLAC"))
        put(top / "audio_44khz" / name, b"not this one")
        row = {"audio_filepath": name, "speaker": clip.speaker, "text": "As printed", "normalized_text": clip.text}
        put(top / "manifest_22khz.json", json.dumps(row | {"duration": clip.seconds, "set": "train"}))


def hifi_tts(top):
    put(top / "books_bandwidth.tsv", "READER_ID\tBOOK_ID\n19\t1")
    put(top / "readers_books_clean.txt", "19 1")
    for clip in CLIPS:
        name = f"audio/{clip.speaker}_clean/1/{clip.number}.flac"
        put(top / name, clip.file("FLAC"))
        row = {"audio_filepath": name, "duration": clip.seconds, "text": for_recognition(clip.text)}
        row |= {"text_no_preprocessing": "As printed", "text_normalized": clip.text}
        put(top / f"{clip.speaker}_manifest_clean_train.json", json.dumps(row))


def gigaspeech(top, subsets=("{XL}", "{L}")):
    path = "audio/podcast/P0001/POD1.flac"
    put(top / path, audio_bytes(long_recording(), container="FLAC"))
    segments = [
        {"sid": "POD1_S1", "speaker": "N/A", "begin_time": clip.start, "end_time": clip.start + clip.seconds}
        | {"text_raw": "", "text_tn": spelled_marks(clip.text), "subsets": subsets if clip.number else ["{XL}"]}
        for clip in CLIPS
    ]
    audios = [{"title": "A talk", "path": path, "aid": "POD1", "segments": segments}]
    put(top / "GigaSpeech.json", json.dumps({"dataset": "GigaSpeech", "language": "EN", "audios": audios}, indent=2))


def gigaspeech_parquet(top):
    def columns_of(clip):
        # The audio is cut already. The times are those in its recording.
        times = {"begin_time": 0.2 + 100 * clip.number, "end_time": 0.2 + 100 * clip.number + clip.seconds}
        return {"segment_id": "POD1_S1", "speaker": "N/A", "text": spelled_marks(clip.text), "source": 1} | times

    put_parquet(top, columns_of)


def emilia(top):
    put(top / "raw/openemilia_all.tar.gz", b"\x1f\x8b")
    for clip in CLIPS:
        batch = f"DE_B0000{clip.number // 2}"
        name = f"{batch}/{clip.speaker}/mp3/{clip.number}.mp3"
        put(top / "raw/DE" / name, clip.file("MP3"))
        row = {"id": f"{batch}_W{clip.number}", "wav": name, "text": f" {clip.text}", "duration": clip.seconds}
        put(top / f"raw/DE/{batch}.jsonl", json.dumps(row | {"speaker": clip.speaker, "language": "de", "dnsmos": 3.5}))


def fleurs(top):
    def columns_of(clip):
        texts = {"transcription": for_recognition(clip.text), "raw_transcription": clip.text}
        return {"id": 7, "path": "elsewhere/0.wav", "gender": 0, "lang_id": 1, "language": "English"} | texts

    put_parquet(top, columns_of, lang_id={"names": ["af_za", "en_us"], "_type": "ClassLabel"})


def voxpopuli(top):
    def columns_of(clip):
        texts = {"raw_text": clip.text, "normalized_text": for_recognition(clip.text)}
        return {"audio_id": "20130114-0900-PLENARY-1", "language": 1, "speaker_id": clip.speaker} | texts

    put_parquet(top, columns_of, language={"names": ["en", "de"], "_type": "ClassLabel"})
