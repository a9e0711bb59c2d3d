import json

import pytest

from tests.report.test_page import Page
from tests.support.runs import FAILING, add_probe, add_sample, make_run, metrics_line
from tts_ds.cli import main
from tts_ds.runs import jsonl

MARKUP = '<img src=x onerror="alert(1)">&{{7*7}}'


@pytest.fixture
def runs(tmp_path):
    runs = [
        make_run(tmp_path / "a/run"),
        make_run(tmp_path / "b/run", 50, samples=3),
        make_run(tmp_path / "c" / MARKUP, 0),
    ]
    add_probe(runs[0], 100)
    add_sample(runs[0], 100)
    add_probe(runs[1], 50, FAILING)
    add_sample(runs[1], 50)
    jsonl.append_line(runs[0].metrics, metrics_line(101) | {"held_out_loss": 0.75, "diverged_since": 101})
    jsonl.append_line(runs[0].metrics, metrics_line(102) | {"diverged_since": 101})
    return runs


def test_status_is_one_table_or_one_object(runs, capsys):
    paths = [str(run.path) for run in runs]
    assert main(["status", *paths]) == 0
    heading, first, second, third, _, note = capsys.readouterr().out.splitlines()
    assert first.split()[:6] == ["a/run", "102/400", "diverged", "20.0%", "1.0098", "0.7500"]
    assert heading.index("verdict") == second.index("not_learning") == third.index("too_early")
    assert note.startswith("a/run: Since update 101") and "MFU" not in heading
    assert main(["status", *paths, "--json"]) == 0
    assert [status["update"] for status in json.loads(capsys.readouterr().out)["runs"]] == [102, 50, 0]


def test_the_page_overlays_curves_pairs_samples_and_lists_what_differs(runs):
    page = Page(*runs)
    assert f"c/{MARKUP}" in page.text and not any("onerror" in attributes for _, attributes in page.tags)
    assert "monitor.samples" in page.text and "train.updates" not in page.text
    assert page.text.count("one two") == 1
    assert page.values("section", "id") == ["samples", "keys", "training"]
    assert page.values("audio", "aria-label") == ["Recording", "a/run, update 100", "b/run, update 50"]
    assert page.values("g", "class").count("colour-2") == 4 < page.values("g", "class").count("colour-1")


@pytest.mark.parametrize(
    ("names", "message"), [("aa", "given twice"), ("ax", "does not exist"), ("a" * 9, "at most 8")]
)
def test_what_cannot_be_compared(runs, tmp_path, capsys, names, message):
    assert main(["report", *(str(tmp_path / name / "run") for name in names)]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.rglob("*.html"))
