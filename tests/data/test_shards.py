import io
import tarfile

import pytest
from webdataset import TarWriter

from tts_ds.data.format.sample import Sample, parse_sample, span_of

SAMPLE = Sample(b"x" * 512, 'Привет, "мир"\nи всё', "wavs/a.b.wav", "anna", "ru")
SPAN = span_of("000000001", SAMPLE, {"flac": SAMPLE.audio}, 1.5)


def test_a_span_is_a_tar_and_parses_back():
    assert parse_sample(SPAN) == parse_sample(memoryview(SPAN)) == SAMPLE
    with tarfile.open(fileobj=io.BytesIO(SPAN)) as tar:
        assert tar.getnames() == ["000000001.flac", "000000001.json"]
        assert tar.extractfile("000000001.flac").read() == SAMPLE.audio


def test_a_span_has_the_bytes_that_webdataset_writes():
    description = SPAN[1536:].rstrip(b"\0")
    with TarWriter(tar := io.BytesIO(), user="", group="", mode=0o644, mtime=0, encoder=False) as writer:
        writer.write({"__key__": "000000001", "json": description, "flac": SAMPLE.audio})
    assert tar.getvalue().rstrip(b"\0") == SPAN.rstrip(b"\0")


def test_damage_raises_value_error():
    cut = [SPAN[:length] for length in range(0, len(SPAN), 64)]
    sizes = [SPAN[:124] + size + SPAN[135:] for size in (b"-0000001000", b"77777777777", b"not a size!")]
    for span in [*cut, *sizes, SPAN[1:], SPAN[1024:], bytes(len(SPAN)), SPAN.replace(b'"text"', b'"tex_"')]:
        with pytest.raises(ValueError):
            parse_sample(span, needs_text=True)
