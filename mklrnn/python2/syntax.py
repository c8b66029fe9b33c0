"""Python 2 source as a Python 3 tree with the same line numbers, by way of fissix, the maintained 2to3."""

import __future__

import ast
import codecs
import functools
import io
import itertools
import logging
import re
import tokenize
import warnings
from collections.abc import Iterable
from typing import Any

from fissix.pgen2 import driver, pgen

# Left alone, fissix keeps its grammar in the user's home folder, and fails where that cannot be written.
driver.load_grammar = lambda path, *arguments, **options: pgen.generate_grammar(path)

from fissix import pygram, pytree, refactor  # noqa: E402
from fissix.fixes.fix_imports import MAPPING as RENAMED_MODULES  # noqa: E402
from fissix.fixes.fix_urllib import MAPPING as SPLIT_MODULES  # noqa: E402
from fissix.pgen2 import parse, token  # noqa: E402
from fissix.pgen2.tokenize import TokenError, generate_tokens  # noqa: E402

__all__ = ["RENAMED_MODULES", "SPLIT_MODULES", "parse_python2"]

# The fixers that need not guess at types. What the others would do is done as the program runs.
_FIXERS = "except exec ne paren print raise repr sys_exc tuple_params".split()

# Names that have become keywords pass through Python 3's parser with this ending.
_NOT_A_KEYWORD = "__name_in_python2"
_LITERAL = re.compile(r"""(\w*)('''|\"\"\"|'|")(.*)\2""", re.DOTALL)


# Not part of the tree of loggers, so the program's own log does not fill with fissix's.
_SILENT = logging.Logger("fissix", logging.CRITICAL)


class _Tool(refactor.RefactoringTool):
    log_debug = log_message = _SILENT.debug


@functools.cache
def _tool() -> _Tool:
    return _Tool([f"fissix.fixes.fix_{name}" for name in _FIXERS])


def parse_python2(
    source: bytes, path: str, inherited: Iterable[str] = ()
) -> tuple[ast.Module, frozenset[str]]:
    """The tree, and the `__future__` features that hold for it. Code given to `exec` inherits some."""
    encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    text = io.TextIOWrapper(io.BytesIO(source), encoding, "surrogateescape").read()
    try:
        features = frozenset(inherited) | _future_features(text)
        fixed = _fix(text, path, "print_function" in features)
        tree = _as_python3(fixed, encoding.removesuffix("-sig"), "unicode_literals" in features)
    except parse.ParseError as error:
        message, line = "invalid syntax", error.context[1][0]
    except TokenError as error:
        message, line = error.args[0], error.args[1][0]
    except SyntaxError as error:
        message, line = error.msg, error.lineno or 1
    else:
        return tree, features
    lines = text.rstrip().split("\n")[:line]
    raise SyntaxError(message, (path, len(lines), None, lines[-1]))


def _future_features(text: str) -> set[str]:
    """fissix's own search stops at a line break inside the brackets."""
    features: set[str] = set()
    words = generate_tokens(io.StringIO(text + "\n").readline if "__future__" in text else lambda: "")
    for _, word, *_ in words:
        if word == "__future__":
            statement = itertools.takewhile(lambda item: item[0] != token.NEWLINE, words)
            features.update(item[1] for item in statement)
    return features & set(__future__.all_feature_names)


def _tokens(text: str) -> list[Any]:
    """Without the comma in `sum(x for x in xs,)`, which fissix does not parse."""
    tokens, loops, last = list(generate_tokens(io.StringIO(text).readline)), [False], 0
    for i, (kind, word, *_) in enumerate(tokens):
        if word in ("(", "[", "{"):
            loops.append(False)
        elif word == "for":
            loops[-1] = True
        elif word in (")", "]", "}") and len(loops) > 1 and loops.pop() and word + tokens[last][1] == "),":
            tokens[last] = (token.COMMENT, " ", *tokens[last][2:])
        last = last if kind in (token.COMMENT, token.NL) else i
    return tokens


def _fix(text: str, path: str, print_function: bool) -> Any:
    grammar = pygram.python_grammar_no_print_statement if print_function else pygram.python_grammar
    tree = driver.Driver(grammar, pytree.convert, _SILENT).parse_tokens(_tokens(text + "\n\n"))
    _tool().refactor_tree(tree, path)
    return tree


def _as_python3(fixed: Any, encoding: str, unicode_literals: bool) -> ast.Module:
    pieces: list[str] = []
    lines: dict[int, int] = {}  # From each line of the result to one of the source.
    line = 1
    for leaf in fixed.leaves():
        line += leaf.prefix.count("\n")
        if leaf.lineno:
            lines.setdefault(line, leaf.lineno)
        try:
            value = _spelling(leaf, encoding, unicode_literals)
        except (SyntaxError, ValueError) as error:
            raise _fault(error.args[0], leaf.lineno) from None
        pieces += re.sub("#.*", "", leaf.prefix), value
        line += value.count("\n")

    def source_line(line: int) -> int:
        return next((lines[earlier] for earlier in range(line, 0, -1) if earlier in lines), 1)

    try:
        # No literal holds a tab any more, and Python 2 took one for the spaces up to a multiple of eight.
        tree = ast.parse("".join(pieces).expandtabs(8))
    except SyntaxError as error:
        raise _fault(error.msg, source_line(error.lineno or 1)) from None
    for node in ast.walk(tree):
        _restore_names(node)
        if hasattr(node, "lineno"):
            first, last = (source_line(getattr(node, name)) for name in ("lineno", "end_lineno"))
            vars(node).update(lineno=first, end_lineno=max(first, last), col_offset=-1, end_col_offset=-1)
            if _is_python3(node):
                raise _fault("invalid syntax", first)
    return tree


def _fault(message: str, line: int) -> SyntaxError:
    return SyntaxError(message, (None, line, None, None))


def _is_python3(node: ast.AST) -> bool:
    """fissix accepts both languages at once."""
    match node:
        case (
            ast.AnnAssign() | ast.NamedExpr() | ast.Nonlocal() | ast.YieldFrom() | ast.BinOp(op=ast.MatMult())
        ):
            return True
        case ast.ClassDef():
            return bool(node.keywords)
        case ast.FunctionDef():
            return bool(node.returns or node.args.kwonlyargs)
    return any(getattr(node, field, None) for field in ("annotation", "cause"))


def _spelling(leaf: Any, encoding: str, unicode_literals: bool) -> str:
    if leaf.type == token.NAME and leaf.value in ("async", "await"):
        return leaf.value + _NOT_A_KEYWORD
    if leaf.type == token.NUMBER:  # fissix's fixer misses a number that is both octal and long.
        return re.sub(r"^0(?=\d+$)", "0o", leaf.value.rstrip("lL"))
    if leaf.type != token.STRING or not (literal := _LITERAL.fullmatch(leaf.value)):
        return leaf.value
    prefix, quotes, body = literal[1].lower(), literal[2], literal[3]
    if "f" in prefix:
        raise SyntaxError("invalid syntax")
    with warnings.catch_warnings(action="ignore"):  # An unknown escape was no fault.
        if "u" in prefix or (unicode_literals and "b" not in prefix):
            if "r" in prefix:
                return "u" + ascii(body.encode("raw_unicode_escape").decode("raw_unicode_escape"))
            return "u" + ascii(ast.literal_eval(quotes + body + quotes))
        data = body.encode(encoding, "surrogateescape")
        if "r" not in prefix:
            # The `repr` of a byte string may come back through `eval`.
            data = codecs.escape_decode(re.sub(rb"(?<!\\)\\udc(?=[89a-f][0-9a-f])", rb"\\x", data))[0]
    return ascii(data.decode("ascii", "surrogateescape"))


def _restore_names(node: ast.AST) -> None:
    for field in ("id", "attr", "arg", "name", "asname"):
        if isinstance(name := getattr(node, field, None), str):
            setattr(node, field, name.removesuffix(_NOT_A_KEYWORD))
