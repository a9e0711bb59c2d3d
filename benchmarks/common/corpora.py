"""The real speech that the benchmarks train on, as (audio, text) rows and as shards.

- digits: strings from the Free Spoken Digit Dataset (Zohar Jackson and contributors, CC BY-SA 4.0), made by
  $TTS_DS_CORPORA/digit_strings.py
- sentences: $TTS_DS_CORPORA/sentences/train, the Kathleen voice of the Rhasspy project (CC0)
- russian: Debian's festvox-ru
- spanish, english, french, italian, russian prompts: Debian's asterisk-core-sounds-LANGUAGE and its -wav package
"""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

from tts_ds.data.format.index import SUMMARY_FILE
from tts_ds.data.prepare import PrepareOptions, prepare

Rows = list[tuple[str, str]]
_PROMPTS = {"spanish": "es", "english": "en", "french": "fr", "italian": "it", "russian prompts": "ru"}


def rows_of(name: str, work: Path) -> Rows:
    """Return the (audio path, text) rows of a corpus, or exit with what to install if it is missing."""
    if name == "digits":
        return _digits(work / "digit-strings")
    if name == "sentences":
        return sentence_rows("train")
    return _russian() if name == "russian" else _asterisk(_PROMPTS[name])


def sentence_rows(split: str) -> Rows:
    """Return the (audio path, text) rows of the sentences' `train` or `test` folder."""
    folder = _present(Path(os.environ.get("TTS_DS_CORPORA", ""), "sentences", split), "Set TTS_DS_CORPORA.")
    cells = (line.split("|") for line in (folder / "metadata.csv").read_text(encoding="utf-8").splitlines()[1:])
    return [(str(folder.resolve() / audio), text) for audio, text in cells]


def shards_of(rows: Rows, folder: Path, options: PrepareOptions | None = None) -> Path:
    """Prepare rows as shards inside `folder`, unless that has been done, and return the shards' folder."""
    if not (folder / "shards" / SUMMARY_FILE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        lines = ["audio_file|text", *("|".join(row) for row in rows)]
        (folder / "metadata.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        prepare(folder / "metadata.csv", folder / "shards", options or PrepareOptions(workers=1))
    return folder / "shards"


def _digits(folder: Path) -> Rows:
    script = _present(Path(os.environ.get("TTS_DS_CORPORA", ""), "digit_strings.py"), "Set TTS_DS_CORPORA.")
    if not (folder / "test/metadata.csv").exists():
        subprocess.run([sys.executable, script, folder], check=True)
    cells = [line.split("|") for line in (folder / "train/metadata.csv").read_text().splitlines()[1:]]
    return [(str(folder / "train" / audio), text) for audio, text, _ in cells]


def _russian() -> Rows:
    voice = _present(Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits"), "Install festvox-ru.")
    found = re.findall(r'\( (\S+) "(.*)" \)', (voice / "etc/txt.done.data").read_text(encoding="utf-8"))
    return [(str(voice / "wav" / f"{name}.wav"), text) for name, text in found]


def _asterisk(language: str) -> Rows:
    package = f"asterisk-core-sounds-{language}"
    texts = _present(Path(f"/usr/share/doc/{package}/core-sounds-{language}.txt.gz"), f"Install {package}-wav.")
    found = re.findall(r"^([\w/-]+): *(.+)$", gzip.decompress(texts.read_bytes()).decode(errors="replace"), re.M)
    return [(f"/usr/share/asterisk/sounds/{language}/{name}.wav", text) for name, text in found]


def _present(path: Path, fix: str) -> Path:
    if not path.exists():
        sys.exit(f"{path} is missing. {fix}")
    return path
