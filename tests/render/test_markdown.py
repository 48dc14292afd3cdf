import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.support import reports
from tests.support.snapshots import assert_current

GITHUB_COMMENT_LIMIT = 65_536


def test_snapshot(render):
    assert_current(Path(__file__).with_name("snapshots") / "hung.md", render(reports.hung(), "markdown"))


@pytest.mark.parametrize(
    "name", [*reports.HOSTILE_NAMES, "`", "a` @octocat `b", "\\` *x* GH-1 ``y``", "`@a`b"]
)
def test_hostile_names_stay_text(render, name):
    blocks = MarkdownIt("commonmark").parse(render(reports.hostile(name), "markdown", everything=True))
    for block in blocks:
        if block.type == "html_block":
            assert re.fullmatch(r"<details><summary>[\w ,;()]+</summary>\n|</details>\n", block.content)
        for token in block.children or ():
            assert token.type in {"text", "code_inline", "strong_open", "strong_close"}
            if token.type == "text":  # where GitHub looks for mentions, issues, links and emoji
                assert not re.search(r"[@#/<*]|www\.|:\w|GH-", token.content)


def test_a_name_keeps_its_spelling(render):
    assert "Kernel `gemm<float>` on GPU 0" in render(reports.hung(), "markdown")


def test_everything_still_fits_a_comment(render):
    text = render(reports.crowded(), "markdown", everything=True)
    assert len(text) < GITHUB_COMMENT_LIMIT
    assert re.search(r"\.\.\. [\d,]+ more lines", text)
    assert "<summary>Threads" in text
    assert text.count("<details>") == text.count("</details>")


def test_hundreds_of_findings_fit_a_comment(render):
    report = replace(reports.hung(), findings=reports.hung().findings * 300)
    text = render(report, "markdown", everything=True)
    assert len(text) < GITHUB_COMMENT_LIMIT
    assert "more sections do not fit" in text
