import pytest

from tts_ds.errors import UserError
from tts_ds.inference.texts import read_texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, line_end):
    path = tmp_path / "texts.txt"
    path.write_bytes(line_end.join(["", " café, one ", " \t", "два\u2028три", ""]).encode(encoding))
    assert list(read_texts(path).values()) == ["café, one", "два\u2028три"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n\n", "holds no text"),
        ("café au lait".encode("cp1252"), "Save it as UTF-8"),
        ("one".encode("utf-16-le"), "Save it as UTF-8"),
        (b"one\n\n" + b"a" * 50_001, "Line 3 .* the limit is 50,000"),
    ],
    ids=["blank", "cp1252", "unmarked", "long"],
)
def test_a_file_that_cannot_be_spoken_is_refused(tmp_path, content, message):
    (tmp_path / "texts.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_texts(tmp_path / "texts.txt")
