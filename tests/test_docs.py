"""Checks that the manual agrees with the code."""

import re
import shlex

import pytest

import tts_ds
from docs.generate import pages
from tests.harness.ranks import ROOT
from tts_ds import config
from tts_ds.cli import build_parser
from tts_ds.config.load import REMOVED_KEYS
from tts_ds.config.schema import Recipe
from tts_ds.models import FAMILIES, family_class

PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
KEYS = {*config.dotted_keys(Recipe), "model.family", "data.sources"}
KEYS |= {key for name in FAMILIES for key in config.dotted_keys(family_class(name).Config, "model")}
FILE_NAMES = (".json", ".jsonl", ".safetensors", ".py", ".txt", ".csv", ".tsv", ".md")


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_generated_pages_are_current_and_have_every_key():
    assert all(PAGES[path] == text for path, text in pages().items()), "run `make docs`"
    listed = PAGES[ROOT / "docs/reference/recipe-keys.md"]
    # Their fields are marked with is_documented=False.
    undocumented = {"data.min_quality", "model.aid_after"}
    assert {key for key in KEYS - undocumented if not re.search(rf"{key}\b", listed)} == set()


def test_the_changelog_begins_with_the_packages_version():
    assert re.search(r"^## (\S+)", PAGES[ROOT / "CHANGELOG.md"], re.MULTILINE)[1] == tts_ds.__version__


def test_every_page_is_in_the_index():
    index = ROOT / "docs/index.md"
    linked = {index.parent / target for target in re.findall(r"\]\(([^)#]+)", PAGES[index])}
    assert set(ROOT.glob("docs/**/*.md")) - linked == {index}


def test_every_link_leads_somewhere():
    broken = []
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            found = (path.parent / target).resolve() if target else path
            if not found.exists() or (anchor and anchor not in anchors(PAGES[found])):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert broken == []


def test_the_code_names_only_pages_that_exist():
    sources = [ROOT / "Makefile", *(path for top in ("tts_ds", "benchmarks") for path in (ROOT / top).rglob("*.py"))]
    named = {page for path in sources for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and {page for page in named if not (ROOT / page).exists()} == set()


def test_every_key_that_a_page_names_exists():
    sections = "|".join({key.partition(".")[0] for key in KEYS} - {"callbacks"})
    named = set()
    for path, text in PAGES.items():
        keys = set(re.findall(rf"(?<=[` ])(?:{sections})\.[a-z_0-9]+", text))
        if path.name == "CHANGELOG.md":
            # An upgrade step names the key that is gone.
            keys -= set(REMOVED_KEYS)
        named |= keys
    modules = {
        "text.blocks",
        "run.path",
        "model.eval",
        "model.train",
        "monitor.step",
        "monitor.state_dict",
        "wandb.log",
    }
    assert {key for key in named - KEYS - modules if not key.endswith(FILE_NAMES)} == set()


@pytest.mark.parametrize("path", [path for path in PAGES if "\ntts-ds " in PAGES[path]], ids=lambda path: path.name)
def test_every_command_parses(path):
    for line in re.findall(r"^tts-ds (.*)", PAGES[path].replace("\\\n", " "), re.MULTILINE):
        _, rest = build_parser().parse_known_args(shlex.split(line, comments=True))
        assert all(re.match(r"\w+\.\w+=", word) for word in rest), line
