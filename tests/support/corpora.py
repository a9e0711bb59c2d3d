"""The same four clips in each layout, with the clutter that published corpora have around them."""

import gzip
import io
import json
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.recordings import audio_bytes, tone


class Said(NamedTuple):
    number: int
    text: str
    speaker: str
    hertz: int
    seconds: float

    @property
    def samples(self):
        return tone(self.seconds, hertz=self.hertz)

    @property
    def start(self):
        """In the long recording."""
        return 1 + 2 * self.number

    @property
    def split(self):
        return "train" if self.speaker == "19" else "dev"

    def file(self, container="WAV", subtype=None):
        return audio_bytes(self.samples, 8000, container, subtype)


CLIPS = [
    Said(0, '"An open quote, here', "19", 200, 0.75),
    Said(1, 'Café and a close"', "19", 300, 1.0),
    Said(2, "ðə kˈæt sˈɑːtʰ .", "26", 400, 0.5),
    Said(3, "It is 4 o'clock.", "26", 500, 1.25),
]


def put(path, content):
    """Text is added to what is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else f"{content}\n".encode())


def long_recording():
    samples = tone(10, hertz=1000)
    for clip in CLIPS:
        samples[clip.start * 8000 :][: len(clip.samples)] = clip.samples
    return samples


def pipe(top):
    put(top / "metadata.csv", "audio_file|text|speaker")
    for clip in CLIPS:
        put(top / f"take 2.{clip.number}.wav", clip.file())
        put(top / "metadata.csv", f"take 2.{clip.number}.wav|{clip.text}|{clip.speaker}")


def ljspeech(top):
    for clip in CLIPS:
        put(top / f"wavs/LJ-{clip.number}.wav", clip.file())
        put(top / "metadata.csv", f"LJ-{clip.number}|{clip.text.upper()}|{clip.text}")


def audio_folder(top):
    for split in ("train", "dev"):
        put(top / split / "metadata.csv", "file_name,transcription,speaker_id")
    for clip in CLIPS:
        name, quoted = f"{clip.number % 2}.wav", clip.text.replace('"', '""')
        put(top / clip.split / name, clip.file())
        put(top / clip.split / "metadata.csv", f'{name},"{quoted}",{clip.speaker}')


def tortoise(top):
    put(top / "whisper.json", "{\n}")
    for clip in CLIPS:
        put(top / f"audio/{clip.number}.wav", clip.file())
        put(top / ("train.txt" if clip.number else "validation.txt"), f"audio\\{clip.number}.wav|{clip.text}")


def styletts2(top):
    put(top / "OOD_texts.txt", "elsewhere/1.wav|ˈʌðɚ wˈɜːdz|7")
    for clip in CLIPS:
        put(top / f"wavs/{clip.number}.wav", clip.file())
        put(top / f"{clip.split}_list.txt", f"{clip.number}.wav|{clip.text}|{clip.speaker}")


def vits(top):
    for clip in CLIPS:
        put(top / f"DUMMY2/{clip.number}.wav", clip.file())
        put(top / "filelists/all.txt", f"DUMMY2/{clip.number}.wav|{clip.speaker}|{clip.text}")
    return top / "filelists"


def gpt_sovits(top):
    for clip in CLIPS:
        put(top / f"{clip.number}.wav", clip.file())
        put(top / "voices.list", f"{clip.number}.wav|{clip.speaker}|JP|{clip.text}")


def piper(top):
    for clip in CLIPS:
        put(top / f"wav/u{clip.number}.wav", clip.file())
        put(top / "metadata.csv", f"u{clip.number}|{clip.speaker}|{clip.text}")


def start_and_end(top):
    put(top / "long.wav", audio_bytes(long_recording()))
    put(top / "metadata.csv", "audio_file|text|start|end|speaker")
    for clip in CLIPS:
        start = f"00:00:0{clip.start},000" if clip.number % 2 else clip.start
        put(top / "metadata.csv", f"long.wav|{clip.text}|{start}|{clip.start + clip.seconds}|{clip.speaker}")


def segments(top):
    put(top / "long.wav", audio_bytes(long_recording()))
    for clip in CLIPS:
        times = {"audio": "long.wav", "start": clip.start, "end": clip.start + clip.seconds}
        put(top / "segments.jsonl", json.dumps(times | {"text": clip.text, "speaker": clip.speaker}))


def side_by_side(top):
    put(top / "notes.txt", "Recorded at home, in May")
    for clip, (audio, text) in zip(
        CLIPS, [("wav", "txt"), ("WAV", "lab"), ("wav", "wav.txt"), ("wav", "TXT")], strict=True
    ):
        put(top / f"{clip.speaker}/take 2.{clip.number}.{audio}", clip.file())
        put(top / f"{clip.speaker}/take 2.{clip.number}.{text}", clip.text.encode("utf-16"))
        put(top / f"{clip.speaker}/._take 2.{clip.number}.{audio}", b"\0\5\26\7")


def vctk(top):
    put(top / "speaker-info.txt", "ID  AGE  GENDER\np225  23  F")
    put(top / "wav48_silence_trimmed/log.txt", "trimmed")
    for clip in CLIPS:
        key = f"{clip.speaker}/{clip.speaker}_00{clip.number}"
        put(top / f"txt/{key}.txt", clip.text)
        put(top / f"wav48_silence_trimmed/{key}_mic1.flac", clip.file("FLAC"))
        put(top / f"wav48_silence_trimmed/{key}_mic2.flac", audio_bytes(tone(hertz=1000), container="FLAC"))


def parquet(top):
    (top / "data").mkdir(parents=True)
    for split, clips in (("train", CLIPS[:3]), ("test", CLIPS[3:])):
        rows = [
            {"id": "x", "audio": {"bytes": clip.file(), "path": "a.wav" if clip.number else None}, "text": clip.text}
            | {"speaker_id": int(clip.speaker), "language": "de", "dnsmos": 3.5}
            for clip in clips
        ]
        pq.write_table(pa.Table.from_pylist(rows), top / f"data/{split}-00000-of-00001.parquet", row_group_size=2)


def librispeech(top):
    put(top / "SPEAKERS.TXT", ";ID |SEX| SUBSET |MINUTES| NAME\n19 | F | train-clean-100 | 25.19 | A Reader")
    for clip in CLIPS:
        chapter, key = top / f"{clip.split}-clean/{clip.speaker}/198", f"{clip.speaker}-198-000{clip.number}"
        put(chapter / f"{key}.flac", clip.file("FLAC"))
        put(chapter / f"{clip.speaker}-198.trans.txt", f"{key} {clip.text}")


def libritts(top):
    put(top / "eval_sentences10.tsv", "19_198_1\tAnother sentence.")
    for clip in CLIPS:
        chapter, key = top / f"{clip.split}-clean/{clip.speaker}/198", f"{clip.speaker}_198_000000_00000{clip.number}"
        put(chapter / f"{key}.wav", clip.file())
        put(chapter / f"{key}.original.txt", "As printed")
        put(chapter / f"{key}.normalized.txt", clip.text)
        put(chapter / f"{clip.speaker}_198.book.tsv", f"{key}\tAs printed\tAs printed\ttrue\t0\t1\t20")
        if clip.number < 3:
            put(chapter / f"{clip.speaker}_198.trans.tsv", f"{key}\tAs printed\t{clip.text}")


def mls(top):
    top /= "mls_german_opus"
    put(top / "metainfo.txt", "SPEAKER | GENDER | PARTITION | MINUTES\n19 | F | train | 1.0")
    for clip in CLIPS:
        key = f"{clip.speaker}_198_00000{clip.number}"
        put(top / f"{clip.split}/audio/{clip.speaker}/198/{key}.opus", clip.file("OGG", "OPUS"))
        put(top / clip.split / "transcripts.txt", f"{key}\t{clip.text}")
        put(top / clip.split / "segments.txt", f"{key}\tbook.mp3\t1.0\t2.0")


def common_voice(top):
    top /= "cv-corpus/de"
    put(top / "clip_durations.tsv", "clip\tduration[ms]\n0.mp3\t750")
    for table in ("validated", "train", "invalidated", "other"):
        put(top / f"{table}.tsv", "client_id\tpath\tsentence_id\tsentence\tup_votes\taccents\tlocale\tsegment")
    for clip in CLIPS:
        put(top / f"clips/{clip.number}.mp3", clip.file("MP3"))
        accents = "x" * 200_000 * (clip.number == 1)
        for table in ("validated", "train"):
            put(top / f"{table}.tsv", f"{clip.speaker}\t{clip.number}.mp3\tf00\t{clip.text}\t2\t{accents}\tde\t")


def nemo(top):
    put(top / "long.flac", audio_bytes(long_recording(), container="FLAC"))
    for clip in CLIPS:
        put(top / f"{clip.number}.wav", clip.file())
        whole = {"audio_filepath": f"{clip.number}.wav"}
        part = {"audio_filepath": "long.flac", "offset": clip.start, "duration": clip.seconds}
        audio = [whole | {"duration": 0.4}, whole | {"offset": 0, "duration": 99}, part, part][clip.number]
        put(top / "manifest.json", json.dumps(audio | {"text": clip.text, "speaker": int(clip.speaker), "lang": "de"}))


def cut(name, start, seconds, source, recording_seconds, clips):
    """`clips` are pairs of a clip and its start in the cut."""
    supervisions = [
        {"start": at, "duration": clip.seconds, "channel": source["channels"][-1], "text": clip.text}
        | {"speaker": clip.speaker, "language": "de"}
        for clip, at in clips
    ]
    recording = {"id": name, "sources": [source], "sampling_rate": 8000, "duration": recording_seconds}
    return {"id": name, "start": start, "duration": seconds, "supervisions": supervisions, "recording": recording}


def put_cuts(path, cuts):
    put(path, gzip.compress("".join(json.dumps(each) + "\n" for each in cuts).encode()))


def lhotse(top):
    put(top / "long.wav", audio_bytes(np.stack([tone(10, hertz=1000) * 2, long_recording()], axis=1)))
    source = {"type": "file", "channels": [0, 1], "source": "long.wav"}
    cuts = [cut(str(n), 4 * n + 0.5, 4, source, 10, zip(CLIPS[2 * n :], [0.5, 2.5], strict=False)) for n in (0, 1)]
    put_cuts(top / "manifests/cuts.jsonl.gz", cuts)


def shar(top):
    source = {"type": "shar", "channels": [0], "source": ""}
    for shard, clips in enumerate([CLIPS[:3], CLIPS[3:]]):
        cuts = [cut(f"take.{clip.number}", 0, clip.seconds, source, clip.seconds, [(clip, 0)]) for clip in clips]
        put_cuts(top / f"cuts.{shard:06d}.jsonl.gz", cuts)
        with tarfile.open(top / f"recording.{shard:06d}.tar", "w") as tar:
            for clip in clips:
                for extension, content in (("flac", clip.file("FLAC")), ("json", b"{}")):
                    member = tarfile.TarInfo(f"take.{clip.number}.{extension}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def kaldi(top):
    put(top / "audio/long one.wav", audio_bytes(long_recording()))
    for folder in (top / "data/train", top / "data/train/split1/1"):
        put(folder / "wav.scp", "long audio/long one.wav")
        for clip, other in zip(CLIPS, reversed(CLIPS), strict=True):
            put(folder / "text", f"u{clip.number} {clip.text}")
            put(folder / "utt2spk", f"u{other.number}\t{other.speaker}")
            put(folder / "segments", f"u{other.number} long {other.start} {other.start + other.seconds}")
