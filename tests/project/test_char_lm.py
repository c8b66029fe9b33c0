"""The character language model and the translator of examples/, and the demo that runs them."""

import importlib
import re
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = {"latin": "Déjà vu, naïve café 🙂\nsecond line\n", "chinese": "一二三一一一\n四五六一\n"}


@pytest.fixture
def char_lm(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("char_lm")


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_encoding_mark_and_line_ends_do_not_change_the_text(char_lm, tmp_path, text, encoding):
    for mark in ("", "\ufeff"):
        for line_end in ("\n", "\r\n", "\r"):
            (tmp_path / "text").write_bytes((mark + text.replace("\n", line_end)).encode(encoding))
            assert char_lm.read_text(tmp_path / "text", steps=5) == text


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file or directory"),
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf", "the file is empty"),
        (b"short", "only 5 characters; training needs 6"),
        ("café au lait".encode("latin-1"), "byte 3 is neither UTF-8 nor UTF-16; save the file as UTF-8"),
        (bytes(20), "this is not UTF-8 or UTF-16 text; save the file as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_used_gets_one_line(char_lm, tmp_path, content, reason):
    path = tmp_path / "text"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as stop:
        char_lm.read_text(path, steps=5)
    assert stop.value.code == f"{path}: {reason}"


def test_the_shortest_text_gives_whole_windows(char_lm):
    assert next(char_lm.batches("abc", list("abc"), steps=2, batch=2)).tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.slow
def test_the_demo_learns_and_agrees_with_stock_scan(char_lm, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo.py", "--updates=60", "--hidden=16", "--steps=10", "--batch=8"])
    importlib.import_module("demo").main()
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"^update +\d+ +loss (\S+)", output, re.MULTILINE)]
    assert losses[-1] < 0.8 * losses[0]
    assert len(re.search(r"A sample:\n\n(.*)\n\nRerunning", output, re.DOTALL)[1]) == 400
    differences = re.findall(r"Speed-up: \S+x. Largest difference in loss: (\S+)\.", output)
    assert len(differences) == 2 and max(map(float, differences)) < 1e-4


@pytest.mark.slow
def test_the_translator_learns_with_every_scan_fused(char_lm, monkeypatch, capsys):
    monkeypatch.setenv("MKLRNN_STRICT", "1")
    monkeypatch.setattr(sys, "argv", ["translator.py"])
    importlib.import_module("translator").main()
    assert int(re.search(r"(\d+)% of 200 new dates are right", capsys.readouterr().out)[1]) > 90
