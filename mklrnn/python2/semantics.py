"""Rewrites a tree so that it means what it meant in Python 2. The helpers that it calls are in `HELPERS`."""

import ast
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeVar

from .attributes import ASSIGNED_NAMES, NAMES, Assigning, attribute, unordered
from .containers import type_of
from .dicts import grown, literal, ordered
from .files import Printer
from .formatting import modulo, widened
from .frames import HELPERS_NAME
from .hashes import hash_in_method
from .indexing import PLAIN_INDICES, PLAIN_OWNERS, indexed, sliced
from .objects import STANDARD_ERRORS, make_class, old_class
from .operators import COMPARISONS, divide, divide_in_place, is_among
from .sets import Set
from .text import STRING_METHODS, as_str, is_unicode, to_bytes

Node = TypeVar("Node", bound=ast.AST)

# Python finds the members of a module fastest. Keras stores the bytecode of functions, which names them.
HELPERS: Any = ModuleType(HELPERS_NAME)
_NAMED: list[Any] = [Assigning, Printer, attribute, divide, divide_in_place, grown, indexed]
_NAMED += [is_among, is_unicode, literal, locals, make_class, modulo, old_class, ordered]
_NAMED += [sliced, to_bytes, unordered, widened]
vars(HELPERS).update(
    {helper.__name__: helper for helper in _NAMED} | COMPARISONS,
    hash=hash_in_method,
    kind=type,
    PLAIN_INDICES=PLAIN_INDICES,
    PLAIN_OWNERS=PLAIN_OWNERS,
    Set=Set,
    STANDARD_ERRORS=STANDARD_ERRORS,
    str=lambda convert, value: as_str(value) if convert is str else convert(value),
    TEXT={str},
    type=type_of,
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.GeneratorExp, ast.SetComp, ast.DictComp)

# The functions and methods that go through their first argument, and that have no version of ours.
_ITERATING = {"OrderedDict", "enumerate", "extend", "iter", "join", "list", "repr", "tuple"}
# Members of modules that have changed, and far more often methods, which a helper would slow down.
_COMMON = {"add", "copy", "dot", "ndim", "shape", "size", *dir(list), *dir(str)}
_COMMON -= {"format", "sort", "split", *STRING_METHODS}
# The functions whose result does not depend on the order of strings or integers.
_SUMMARIES = {"len", "max", "min", "sorted", "sum"}
_SHOWS_STR = re.compile(r"%\(|%[^a-zA-Z]*s")
_EQUALS = {"Eq", "NotEq", "Is", "IsNot"}
_VIEWS = {"items", "iteritems", "iterkeys", "itervalues", "keys", "values"}
# What an index can be made of, if the types of its names are to tell its own.
_ARITHMETIC = ast.Name | ast.Load | ast.Tuple | ast.Slice | ast.BinOp | ast.Add | ast.Sub | ast.Mult
_DISPLAYS = (ast.Constant, ast.List, ast.Tuple, ast.ListComp, ast.GeneratorExp)


def keep_meaning(tree: ast.Module, features: frozenset[str]) -> ast.Module:
    for scope in ast.walk(tree):
        if isinstance(scope, ast.Module | ast.FunctionDef):
            _leak_loop_variables(scope)
            _hoist_globals(scope)
        if isinstance(scope, ast.FunctionDef):
            _end_on_stop_iteration(scope)
    return ast.fix_missing_locations(_Expressions(tree, features).visit(tree))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _helper(name: str) -> ast.Attribute:
    return ast.Attribute(_name(HELPERS_NAME), name, ast.Load())


def _call(function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(function, list(arguments), [])


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def _is_call_of(node: Any, method: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) == method


def _ordered(node: ast.expr) -> ast.expr:
    return node if isinstance(node, _DISPLAYS) else _call(_helper("ordered"), node)


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _may_be_float(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and isinstance(node.value, float))


def _joined(operator: ast.boolop, tests: list[Any]) -> ast.expr:
    return ast.BoolOp(operator, tests) if len(tests) > 1 else tests[0]


def _is_of(value: ast.expr, kinds: str) -> ast.expr:
    return ast.Compare(_call(_helper("kind"), value), [ast.In()], [_helper(kinds)])


def _unordered(node: Any, is_iterated: bool = True) -> ast.expr:
    """An argument whose order is not asked for."""
    match node:
        case ast.Call(ast.Call(ast.Attribute(attr="attribute"), [owner, ast.Constant(name)]), [], []) if (
            name in _VIEWS
        ):
            return _call(_helper("unordered"), owner, ast.Constant(name))
        case ast.Call(ast.Name("list"), [ast.Call(ast.Attribute(attr="ordered")) as inner], []):
            inner.args[0] = _unordered(inner.args[0])
            return node
    is_kept = not is_iterated or isinstance(node, (*_DISPLAYS, ast.Starred))
    return node if is_kept else _call(_helper("unordered"), node)


def _within(scope: ast.AST, *closed: type) -> Iterator[Any]:
    """The nodes of a scope, but for those inside its inner scopes and inside nodes of the `closed` types."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, (*_SCOPES, *closed)):
            yield from _within(child, *closed)


def _names(node: ast.AST, context: type) -> list[ast.Name]:
    return [name for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)]


def _leak_loop_variables(scope: ast.Module | ast.FunctionDef) -> None:
    """The variables of a list comprehension were those of its function.

    Where one is read outside, `[... for x in values]` becomes `[... for x_ in values if [x := x_]]`.
    """
    body = ast.Module(scope.body, [])
    outermost = [node for node in _within(body, ast.ListComp) if isinstance(node, ast.ListComp)]
    if not outermost:
        return
    loops = [node for node in ast.walk(scope) if isinstance(node, ast.ListComp | ast.GeneratorExp)]
    bound = {
        name
        for node in loops
        for loop in node.generators
        for target in _names(loop.target, ast.Store)
        for name in _names(node, ast.Load)
        if name.id == target.id
    }
    read = {name.id for name in _names(scope, ast.Load) if name not in bound}
    for comprehension in outermost:
        for loop in comprehension.generators:
            for target in _names(loop.target, ast.Store):
                if target.id in read and not _shadows(comprehension, target):
                    leak = ast.NamedExpr(ast.Name(target.id, ast.Store()), _name(f"{target.id}.item"))
                    loop.ifs.insert(0, ast.List([leak], ast.Load()))
                    target.id += ".item"


def _shadows(comprehension: ast.ListComp, target: ast.Name) -> bool:
    """Whether another of its loops has the same variable, which Python 3 does not let `:=` bind."""
    targets = [name for loop in comprehension.generators for name in _names(loop.target, ast.Store)]
    return any(name is not target and name.id == target.id for name in targets)


def _front(scope: ast.Module | ast.FunctionDef) -> int:
    return int(ast.get_docstring(scope) is not None)


def _hoist_globals(scope: ast.Module | ast.FunctionDef) -> None:
    """`global` could follow a use of the name."""
    names = []
    for node in _within(scope):
        if isinstance(node, ast.Global):
            names += node.names
            node.__class__ = ast.Pass  # type: ignore[assignment]
    if names and isinstance(scope, ast.FunctionDef):
        scope.body.insert(_front(scope), ast.Global(names))


def _end_on_stop_iteration(function: ast.FunctionDef) -> None:
    if any(isinstance(node, ast.Yield) for node in _within(function)):
        front = _front(function)
        handler = ast.ExceptHandler(_name("StopIteration"), None, [ast.Return(None)])
        function.body[front:] = [ast.Try(function.body[front:], [handler], [], [])]


class _Expressions(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, features: frozenset[str]) -> None:
        nodes: list[Any] = list(ast.walk(tree))
        self.features = features
        self.imported = {x.asname or x.name.partition(".")[0] for x in nodes if isinstance(x, ast.alias)}
        self.caught = {x.name for x in nodes if isinstance(x, ast.ExceptHandler)}
        self.summaries = _SUMMARIES - {getattr(x, "name", None) or getattr(x, "arg", None) for x in nodes}
        self.summaries -= {x.id for x in _names(tree, ast.Store)}
        self.scopes: list[ast.AST] = []
        # The reads of names that an `exec` in their function may have bound.
        self.uncertain: set[ast.Name] = set()

    def visit(self, node: ast.AST) -> Any:
        """Rewrite a node after its children, and leave the result in its place in the source."""
        if isinstance(node, ast.FunctionDef):
            self._note_exec(node)
        self.scopes.append(node)
        self.generic_visit(node)
        self.scopes.pop()
        rewrite = getattr(self, f"_{type(node).__name__.lower()}", None)
        return ast.copy_location(rewrite(node) or node, node) if rewrite else node

    def _note_exec(self, function: ast.FunctionDef) -> None:
        body = ast.Module(function.body, [])
        nodes = list(_within(body, ast.ListComp))
        if any(_calls(node, "exec") and len(node.args) == 1 for node in nodes):
            self.uncertain |= {
                node
                for node in nodes
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
                if node.id not in ("print", "str", "super")
            }

    def _name(self, node: ast.Name) -> ast.AST | None:
        if node not in self.uncertain:
            return None
        key, variables = ast.Constant(node.id), _call(_helper("locals"))
        return ast.IfExp(
            ast.Compare(key, [ast.In()], [variables]), ast.Subscript(variables, key, ast.Load()), node
        )

    def _binop(self, node: ast.BinOp) -> ast.AST | None:
        if isinstance(node.op, ast.Div) and "division" not in self.features:
            return _call(_helper("divide"), node.left, node.right)
        is_arithmetic = _is_number(node.right) and not isinstance(node.left, ast.Constant)
        is_exact = isinstance(node.left, ast.Constant) and not _SHOWS_STR.search(str(node.left.value))
        if isinstance(node.op, ast.Mod) and not (is_arithmetic or is_exact):
            is_wide = getattr(node.left, "kind", None) == "u"
            return _call(
                _helper("modulo"), node.left, _call(_helper("widened"), node.right) if is_wide else node.right
            )
        return None

    def _dict(self, node: ast.Dict) -> ast.AST:
        return _call(_helper("literal"), node, ast.Constant(len(node.keys)))

    def _dictcomp(self, node: ast.DictComp) -> ast.AST:
        return _call(_helper("grown"), node)

    def _set(self, node: ast.Set) -> ast.AST:
        return _call(_helper("Set"), ast.Tuple(node.elts, ast.Load()))

    def _setcomp(self, node: ast.SetComp) -> ast.AST:
        return _call(_helper("Set"), ast.GeneratorExp(node.elt, node.generators))

    def _listcomp(self, node: ast.ListComp) -> ast.AST | None:
        """In the body of a class, it saw the class's variables. They become the arguments of a function."""
        scope = next((x for x in reversed(self.scopes) if isinstance(x, (*_SCOPES, ast.ListComp))), None)
        if not isinstance(scope, ast.ClassDef):
            return None
        earlier = [x for x in _within(scope, ast.ListComp) if getattr(x, "lineno", node.lineno) < node.lineno]
        bound = {x.id for x in earlier if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        bound |= {x.name for x in earlier if isinstance(x, ast.FunctionDef | ast.ClassDef)}
        names = sorted(bound & {x.id for x in _names(node, ast.Load)})
        parameters = ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])
        return _call(ast.Lambda(parameters, node), *map(_name, names)) if names else None

    def _for(self, node: ast.For | ast.comprehension) -> None:
        node.iter = _ordered(node.iter)

    _comprehension = _for

    def _augassign(self, node: ast.AugAssign) -> ast.AST | None:
        """The parts of the target of `/=` are evaluated once, and kept under names that no program has."""
        if not isinstance(node.op, ast.Div) or "division" in self.features:
            return None
        target: Any = node.target
        parts = [part for part in ("value", "slice") if hasattr(target, part)]
        body: list[Any] = [ast.Assign([ast.Name(f".{x}", ast.Store())], getattr(target, x)) for x in parts]
        vars(target).update({part: _name(f".{part}") for part in parts})
        read = type(target)(**vars(target) | {"ctx": ast.Load()})
        body.append(ast.Assign([target], _call(_helper("divide_in_place"), read, node.value)))
        body += [ast.Delete([ast.Name(f".{part}", ast.Del())]) for part in parts]
        return ast.If(ast.Constant(True), body, [])

    def _compare(self, node: ast.Compare) -> ast.AST | None:
        name, left, right = type(node.ops[0]).__name__, node.left, node.comparators[0]
        if len(node.ops) > 1 or (name in ("Eq", "NotEq") and (_is_number(left) or _is_number(right))):
            return None
        match left, right:
            case ast.Call(ast.Attribute(attr="type"), [_, value]), ast.Name("unicode") if name in _EQUALS:
                found = _call(_helper("is_unicode"), value)
                return ast.UnaryOp(ast.Not(), found) if "Not" in name else found
            case _ if name in ("In", "NotIn"):
                node.comparators[0] = _unordered(right, is_iterated=False)
        if name in ("In", "NotIn") and isinstance(right, ast.List | ast.Tuple):
            found = _call(_helper("is_among"), left, right)
            return found if name == "In" else ast.UnaryOp(ast.Not(), found)
        return _call(_helper(name), left, right) if name in COMPARISONS else None

    def _attribute(self, node: ast.Attribute) -> ast.AST | None:
        if isinstance(node.ctx, ast.Store):
            if node.attr in ASSIGNED_NAMES and not isinstance(self.scopes[-1], ast.AugAssign):
                node.value = _call(_helper("Assigning"), node.value)
            return None
        root = node.value
        while isinstance(root, ast.Attribute):
            root = root.value
        may_be_module = bool(self.imported & {"*", getattr(root, "id", "")})
        if (
            node.attr not in NAMES
            or isinstance(node.ctx, ast.Del)
            or (node.attr in _COMMON and not may_be_module)
        ):
            return None
        found = _call(_helper("attribute"), node.value, ast.Constant(node.attr))
        if node.attr in ("lower", "split", "upper") and isinstance(node.value, ast.Name):
            is_ascii = _call(ast.Attribute(node.value, "isascii", ast.Load()))
            return ast.IfExp(ast.BoolOp(ast.And(), [_is_of(node.value, "TEXT"), is_ascii]), node, found)
        return found

    def _subscript(self, node: ast.Subscript) -> None:
        """The helper is only called if a look at the types of the names does not rule its need out."""
        owner, parts = node.value, list(ast.walk(node.slice))
        is_slice = isinstance(node.slice, ast.Slice) and node.slice.step is None
        is_error = getattr(owner, "id", "") in self.caught
        is_error |= _is_call_of(getattr(owner, "value", None), "exc_info")
        if not (is_slice or is_error or any(map(_may_be_float, parts))):
            return
        node.value, tests = _call(_helper("sliced" if is_slice else "indexed"), owner), []
        rest = [x for x in parts if not isinstance(x, _ARITHMETIC) and type(vars(x).get("value")) is not int]
        if not (rest or is_slice or is_error):
            names = _names(node.slice, ast.Load)
            tests.append(_joined(ast.And(), [_is_of(name, "PLAIN_INDICES") for name in names]))
        if isinstance(owner, ast.Name):
            tests.append(_is_of(owner, "PLAIN_OWNERS"))
        if tests and len(list(ast.walk(owner))) < 200:  # The owner is written twice.
            node.value = ast.IfExp(_joined(ast.Or(), tests), owner, node.value)

    def _call(self, node: ast.Call) -> ast.AST | None:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name in _ITERATING and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _ordered(node.args[0])
        if name == "OrderedDict" and node.keywords:  # They passed through two dicts on their way.
            keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in node.keywords]
            named = ast.Dict(keys, [keyword.value for keyword in node.keywords])  # type: ignore[arg-type]
            node.keywords = [ast.keyword(None, _ordered(_ordered(named)))]
        if _calls(node, "hash") and any(getattr(scope, "name", "") == "__hash__" for scope in self.scopes):
            node.func = _helper("hash")
        has_one = len(node.args) == 1 and not node.keywords and not isinstance(node.args[0], ast.Starred)
        is_summary = isinstance(node.func, ast.Name) and name in self.summaries and len(node.args) == 1
        if is_summary and all(keyword.arg == "reverse" for keyword in node.keywords):
            node.args[0] = _unordered(node.args[0], is_iterated=name != "len")
        match node.func:
            case ast.Call(ast.Attribute(attr="attribute"), [ast.Constant(kind="u"), ast.Constant("format")]):
                node.args = [
                    ast.Starred(_call(_helper("widened"), ast.Tuple(node.args, ast.Load())), ast.Load())
                ]
        if _calls(node, "bytearray") and has_one:
            node.args[0] = _call(_helper("to_bytes"), node.args[0])
        if _calls(node, "type") and len(node.args) == 3:
            return _call(_helper("old_class"), node)
        if has_one and (_calls(node, "str") or _calls(node, "type")):
            return _call(_helper(str(name)), node.func, *node.args)
        if _calls(node, "print") and "print_function" not in self.features:
            options = {keyword.arg: keyword.value for keyword in node.keywords}
            chain = _call(_helper("Printer"), options.get("file", ast.Constant(None)))
            for value in node.args:
                chain = _call(ast.Attribute(chain, "item", ast.Load()), value)
            return chain if "end" in options else _call(ast.Attribute(chain, "end", ast.Load()))
        return None

    def _classdef(self, node: ast.ClassDef) -> None:
        node.keywords.append(ast.keyword("metaclass", _helper("make_class")))

    def _excepthandler(self, node: ast.ExceptHandler) -> None:
        """The exception's name outlived the handler."""
        kinds: Any = getattr(node.type, "elts", [node.type])
        if any(getattr(kind, "id", "") == "StandardError" for kind in kinds):
            node.type = ast.Tuple([*kinds, ast.Starred(_helper("STANDARD_ERRORS"), ast.Load())], ast.Load())
        if node.name:
            node.body.insert(0, ast.Assign([ast.Name(node.name, ast.Store())], _name(f"{node.name}.caught")))
            node.name += ".caught"

    def _importfrom(self, node: ast.ImportFrom) -> ast.AST | None:
        """`import *` was allowed in a function. Its names go to the module."""
        if node.names[0].name == "*" and any(isinstance(scope, _SCOPES) for scope in self.scopes):
            return ast.Expr(_call(_name("exec"), ast.Constant(ast.unparse(node)), _call(_name("globals"))))
        return None
