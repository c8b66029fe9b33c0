"""Strings reach the codec that the program named, and arrays of bytes take byte strings."""

import pytest

from mklrnn.python2.namespace import BUILTINS, compile_python2


def evaluate(expression):
    variables = {"__builtins__": BUILTINS}
    source = f"# coding: utf-8\nimport numpy as np\nx = {expression}\n"
    exec(compile_python2(source.encode(), "sample.py"), variables)
    return variables["x"]


# As Python 2.7 gives them after `sys.setdefaultencoding("utf-8")`, and for a file's name.
@pytest.mark.parametrize("literal", ['"é"', 'u"é"'])
@pytest.mark.parametrize("codec, text", [("utf-8", "é"), ("latin1", "Ã©"), ("gbk", "茅"), ("cp1251", "Г©")])
def test_the_named_codec_decodes(literal, codec, text):
    assert evaluate(f"{literal}.decode({codec!r})") == text


def test_the_named_codec_refuses():
    with pytest.raises(UnicodeDecodeError, match="ascii"):
        evaluate('u"é".decode("ascii")')


@pytest.mark.parametrize(
    "array",
    [
        'np.array([["é"]], "S2")',
        'np.asarray(("é",), dtype="S")',
        'np.full(1, "é", "S2")',
        'np.array([("é", u"é")], [("word", "S2"), ("text", "U1")])["word"]',
    ],
)
def test_an_array_of_bytes_takes_a_byte_string(array):
    assert evaluate(array).tobytes() == "é".encode()


def test_the_other_fields_of_a_record_keep_their_strings():
    assert evaluate('np.array([("é", "a", u"é")], "S2,O,U1")').tolist() == [("é".encode(), "a", "é")]
