import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import soundfile

from tests.support.runs import FAILING, GAP, add_probe, add_sample, make_run
from tts_ds.errors import UserError
from tts_ds.monitor.results import Gap, Group, Probe
from tts_ds.report.page import write_report
from tts_ds.runs import jsonl


class Page(HTMLParser):
    def __init__(self, run, *others):
        super().__init__()
        self.tags, self.text = [], ""
        self.source = write_report(run, others=others).read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute):
        return [attributes[attribute] for name, attributes in self.tags if name == tag]


@pytest.mark.parametrize("rate", [8000, 20_000, 96_000])
def test_the_verdict_comes_first_and_the_page_needs_nothing_else(tmp_path, rate):
    run = make_run(tmp_path)
    add_probe(run, 100, FAILING)
    add_sample(run, 100, rate=rate)
    page = Page(run)
    order = ["Not learning", "target_leak", "Mask it.", "It leaks.", "one two", "Duration error", "Gradient norm"]
    assert sorted(order, key=page.text.index) == order
    assert page.values("section", "id")[:2] == ["verdict", "samples"]
    links = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert all(link.startswith(("data:", "#")) for link in links) and "url(" not in page.source
    assert len(page.values("img", "src")) == 3
    _, spoken = page.values("audio", "src")
    samples, played_at = soundfile.read(io.BytesIO(base64.b64decode(spoken.partition(",")[2])))
    assert (len(samples) / played_at, samples.max()) == pytest.approx((1, 0.3), abs=0.1)


def test_users_text_stays_text(tmp_path):
    text = '"><script>{{ 7 * 7 }} & `<marquee>`'
    run = make_run(tmp_path / "<marquee>", note=text)
    verdict = replace(FAILING, summary=text, advice=text, evidence=(text,))
    add_probe(run, 100, verdict, groups={text: Group(1, GAP, GAP)})
    add_sample(run, 100, text=text, source=text + "\udcff")
    page = Page(run)
    assert not {"script", "marquee"} & {tag for tag, _ in page.tags}
    assert page.text.count(text) == 6


@pytest.mark.parametrize("done", [0, 1])
def test_a_run_that_has_measured_nothing_has_a_page(tmp_path, done):
    run = make_run(tmp_path, done)
    assert "Too early to tell" in Page(run).text
    jsonl.append_line(run.monitor, Probe(1).to_line())
    assert "Text gap" not in Page(run).text


def test_undone_and_damaged_samples_are_left_out(tmp_path):
    run = make_run(tmp_path)
    for update in (25, 50, 100):
        add_probe(run, update)
    add_sample(run, 25, text="another clip")
    damaged = add_sample(run, 50)
    damaged.file(".wav").write_text("not audio")
    damaged.file("-mel.png").unlink()
    add_sample(run, 100)
    add_sample(run, 150)
    page = Page(run)
    assert page.values("audio", "aria-label") == ["Recording", "Update 100"]
    assert page.values("img", "alt")[-2:] == ["Update 100: alignment", "Update 50: alignment"]


def test_a_long_run_makes_a_small_page(tmp_path):
    run = make_run(tmp_path, done=20_000, updates=20_000)
    groups = {f"source {number}": Group(0.1, GAP, Gap(number / 100, 0.01, 9)) for number in range(12)}
    groups["source of one clip"] = Group(0.01, Gap(0, 1, 1), Gap(0, 1, 1))
    for update in range(100, 20_001, 100):
        add_probe(run, update, groups=groups)
        if update % 1000 == 0:
            add_sample(run, update)
    page = Page(run)
    assert len(page.source) < 1_000_000
    players = page.values("audio", "aria-label")
    assert (len(players), players[1], players[-1]) == (8, "Update 20,000", "Update 1,000")
    assert "source 0" in page.text and "source 11" not in page.text and "of one clip" not in page.text


def test_out_names_another_page_and_never_a_file_of_the_run(tmp_path):
    run = make_run(tmp_path / "run")
    assert write_report(run, tmp_path / "new" / "page.html").exists()
    with pytest.raises(UserError, match=r"ends in \.html"):
        write_report(run, run.metrics)
    with pytest.raises(UserError, match="cannot be written"):
        write_report(run, run.metrics / "page.html")
