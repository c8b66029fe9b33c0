"""Every Python block of the README and of docs/ runs, and prints any `output` block that follows it.

The blocks of one page share their variables.
"""

import re
import textwrap
from pathlib import Path

import pytest
from api_support import only_our_ops_compile  # noqa: F401

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"\s*```output\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


def test_the_reference_pages_have_examples():
    assert {"ops.md", "reference.md"} <= {page.name for page in PAGES}


def test_the_architecture_page_shows_each_step_of_the_compiler():
    assert len(OUTPUT.findall((ROOT / "docs/architecture.md").read_text("utf-8"))) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), variables)
        printed = capsys.readouterr().out
        if output := OUTPUT.match(text, block.end()):
            assert printed.strip() == output[1].strip()
