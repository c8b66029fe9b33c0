"""Repairs for Theano's pickles: graphs of any depth, and functions without a compiler.

`pickle` follows a graph from a result to its inputs, by recursion. Here a node first lists the nodes before
it, earliest first, so that each finds its inputs pickled already. The list is only a hint of order. It is
dropped on loading, by a function of the standard library, so the file opens without mklrnn.
"""

import operator
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..importer import after, around, repair


class _Visited(threading.local):
    """The nodes that the current pickler has entered."""

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self.reset = _Reset()


class _Reset:
    """A pickler reduces each object once, so this one is reduced only when a new pickler is at work."""

    def __reduce__(self) -> tuple[Any, ...]:
        _visited.ids.clear()
        return int, ()


_visited = _Visited()


class _NodesBefore:
    def __init__(self, node: Any) -> None:
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        _visited.ids.add(id(self.node))
        order, entered = [], set()
        pending = [(self.node, iter(self.node.inputs))]  # the path of a depth-first search
        while pending:
            node, remaining_inputs = pending[-1]
            owners = (x.owner for x in remaining_inputs if x.owner is not None)
            new = next((x for x in owners if id(x) not in _visited.ids and x not in entered), None)
            if new is None:
                pending.pop()
                order.append(node)
            else:
                entered.add(new)
                pending.append((new, iter(new.inputs)))
        return len, (order[:-1],)


class _State(dict[str, Any]):
    """An object's attributes. `copy.copy` takes them as they are; a pickler is given `reduced()`."""

    def __init__(self, owner: Any, attributes: dict[str, Any]) -> None:
        super().__init__(attributes)
        self.owner = owner

    def reduced(self) -> tuple[Any, ...]:
        """What is to be pickled, in order, with the attributes last."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return operator.getitem, (self.reduced(), -1)


class _NodeState(_State):
    def reduced(self) -> tuple[Any, ...]:
        return _visited.reset, _NodesBefore(self.owner), dict(self)


class _VariableState(_State):
    """In a function, a variable also points to its readers. Its FunctionGraph stores those links."""

    def reduced(self) -> tuple[Any, ...]:
        return ({name: value for name, value in self.items() if name != "clients"},)


class _Clients:
    def __init__(self, variable: Any) -> None:
        self.variable = variable

    def __reduce__(self) -> tuple[Any, ...]:
        return setattr, (self.variable, "clients", self.variable.clients)


class _GraphState(_State):
    def reduced(self) -> tuple[Any, ...]:
        fgraph = self.owner
        links = [_Clients(x) for x in fgraph.variables if _links_are_stored_by(fgraph, x)]
        return links, dict(self)


def _links_are_stored_by(fgraph: Any, variable: Any) -> bool:
    return (
        vars(variable).get("fgraph") is fgraph
        and "clients" in vars(variable)
        and variable in getattr(fgraph, "variables", ())
    )


@after("theano.gof.graph")
def _order_nodes(graph: ModuleType) -> None:
    of_node, of_variable = graph.Apply.__getstate__, graph.Variable.__getstate__

    def variable_state(variable: Any) -> dict[str, Any]:
        state = of_variable(variable)
        if _links_are_stored_by(state.get("fgraph"), variable):
            return _VariableState(variable, state)
        return state

    graph.Apply.__getstate__ = lambda node: _NodeState(node, of_node(node))
    graph.Variable.__getstate__ = variable_state


@around("theano.gof.fg", "FunctionGraph.__getstate__")
def _store_clients(stock: Callable[[Any], dict[str, Any]], fgraph: Any) -> _GraphState:
    return _GraphState(fgraph, stock(fgraph))


@around("theano.gof.vm", "VM_Linker.__setstate__")
def _link_without_compiler(stock: Callable[..., None], linker: Any, state: dict[str, Any]) -> None:
    """A pickled function asks for the virtual machine in C that it had."""
    stock(linker, state)
    if not sys.modules["theano"].config.cxx:
        linker.use_cloop = linker.c_thunks = False


# An outer product that runs in Python keeps a Fortran routine on its node, which cannot be pickled.
edits = repair("pickle-outer-product")
edits["theano.tensor.blas_scipy"] = {
    "node.tag.local_ger = ": "",
    "local_ger = node.tag.local_ger": "local_ger = _blas_ger_fns[cA.dtype]",
}
