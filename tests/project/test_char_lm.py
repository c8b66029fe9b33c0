"""The character language model and the translator of examples/, and the demo that runs them."""

import importlib
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import theano
import theano.tensor as T
from export_support import assert_same, runner
from rewrite_support import theano_ops_in_python

import mklrnn
from mklrnn.cli import timing

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = {"latin": "Déjà vu, naïve café 🙂\nsecond line\n", "chinese": "一二三一一一\n四五六一\n"}
NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"
NULS = "this has NUL characters, as UTF-16 does; save the file as UTF-8, without them"


@pytest.fixture
def char_lm(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("char_lm")


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_byte_order_mark_and_line_ends_do_not_change_the_text(char_lm, tmp_path, text):
    for mark in ("", "\ufeff"):
        for line_end in ("\n", "\r\n", "\r"):
            (tmp_path / "text").write_bytes((mark + text.replace("\n", line_end)).encode())
            assert char_lm.read_text(tmp_path / "text", steps=5) == text


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file or directory"),
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf", "the file is empty"),
        (b"short", "only 5 characters; training needs 6"),
        ("café au lait".encode("latin-1"), NOT_UTF8),
        ("plain words".encode("utf-16"), NOT_UTF8),
        (TEXTS["chinese"].encode("utf-16-le"), NOT_UTF8),
        ("plain words".encode("utf-16-le"), NULS),
        ("plain words".encode("utf-16-be"), NULS),
        (b"plain words\0", NULS),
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
    differences = re.findall(r"Largest difference in loss: (\S+)\.", output)
    assert len(differences) == 2 and max(map(float, differences)) < 1e-4
    assert len(re.findall(r"Speed-up of an update: \S+x \(\S+ ms against \S+ ms", output)) == 2


@pytest.mark.parametrize("others", [0, 1], ids=["idle", "busy"])
def test_on_a_busy_machine_the_demo_does_not_count_waiting(char_lm, others, monkeypatch, capsys):
    @theano.compile.ops.as_op([T.dscalar], [T.dscalar])
    def waits(x):
        time.sleep(0.05)
        return x.copy()

    monkeypatch.setattr(timing, "_seconds_of_others", lambda: others * time.perf_counter())
    x = T.dscalar()
    importlib.import_module("demo").compare(lambda mode: theano.function([x], waits(x), mode), [(1.0,)])
    output = capsys.readouterr().out
    milliseconds = float(re.search(r"against (\S+) ms", output)[1])
    assert ("since the machine is busy" in output) == (milliseconds < 50) == bool(others)


@pytest.mark.slow
def test_the_translator_learns_with_every_scan_fused(char_lm, monkeypatch, capsys):
    monkeypatch.setenv("MKLRNN_STRICT", "1")
    monkeypatch.setattr(sys, "argv", ["translator.py"])
    importlib.import_module("translator").main()
    assert int(re.search(r"(\d+)% of 200 new dates are right", capsys.readouterr().out)[1]) > 90


@pytest.mark.slow
def test_a_trained_model_keeps_its_loss_in_every_format_and_shrinks():
    example = EXAMPLES / "quantise.py"
    output = subprocess.check_output([sys.executable, example, "--updates=150", "--steps=30"], text=True)
    rows = {line.split()[0]: line.split()[1:4] for line in output.splitlines()[1:]}
    loss, _, size = rows.pop("float32")
    assert float(loss) < 2.2 and list(rows) == ["float16", "bfloat16", "int8"]
    for (own_loss, _, own_size), share in zip(rows.values(), (0.55, 0.55, 0.3), strict=True):
        assert float(own_loss) == pytest.approx(float(loss), rel=0.005) and int(own_size) < share * int(size)


@pytest.mark.slow
def test_the_beam_search_is_one_fused_scan_that_freezes_and_exports(char_lm):
    translator = importlib.import_module("translator")
    model, source = translator.Translator(8), translator.encode(["7 may 1984"])[0][:, 0]
    with theano_ops_in_python():
        expected = model.searcher(3, theano.Mode("py", "fast_compile").excluding("mklrnn"))(source)
        search = model.searcher(3)
        frozen = mklrnn.freeze(search)
    assert [scan.fused for scan in mklrnn.explain(search)] == [True] * 3
    for run in (search, frozen, runner(mklrnn.to_onnx(search))):
        assert_same(run(source), expected)
