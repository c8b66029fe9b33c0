"""The repair of `ifelse` in a function that updates in place, where Theano runs both branches.

Before a node overwrites a value, Theano runs all that read it, even in a branch that is not taken. It is
enough to run the `ifelse`, which then has asked for whatever it needs.
"""

from typing import Any

from ..importer import repair

Node = Any  # Theano has no type annotations
Conditions = frozenset[tuple[Any, bool]]  # tests, each with its truth


def lazy_orderings(fgraph: Any) -> dict[Node, list[Node]]:
    """What must run before each node, beside its inputs."""
    orderings = fgraph.orderings()
    if not orderings or not any(map(_is_choice, fgraph.apply_nodes)):
        return dict(orderings)
    forced: set[Node] = set()  # the readers whose `ifelse` needs what overwrites their input
    while True:
        conditions, known = _conditions(fgraph, forced), len(forced)
        before = {writer: list(readers) for writer, readers in orderings.items()}
        for writer, readers in orderings.items():
            for reader in readers:
                instead = _stand_ins(reader, conditions, conditions[writer])
                if instead != [reader] and _waits_for(instead, writer, before):
                    forced.add(reader)
                else:
                    before[writer].remove(reader)
                    before[writer] += instead
        if len(forced) == known:
            return before


def _is_choice(node: Node) -> bool:
    from theano.ifelse import IfElse

    return isinstance(node.op, IfElse)


def _conditions(fgraph: Any, forced: set[Node]) -> dict[Node, Conditions]:
    """For each node, what holds whenever it runs."""
    found: dict[Node, Conditions] = {"output": frozenset()}

    def of_use(client: Node, position: int) -> Conditions:
        if client == "output" or not position or not _is_choice(client):
            return found[client]
        return found[client] | {(client.inputs[0], position <= len(client.outputs))}

    for node in reversed(fgraph.toposort()):
        uses = [of_use(*use) for output in node.outputs for use in output.clients]
        found[node] = frozenset() if node in forced else frozenset.intersection(*uses)
    return found


def _stand_ins(reader: Node, conditions: dict[Node, Conditions], given: Conditions) -> list[Node]:
    """The first nodes from `reader` on that may run, where no more than `given` is known to hold."""
    found, reached = [], {reader: None}
    for node in (pending := [reader]):
        if conditions[node] <= given:
            found.append(node)
        elif not any((test, not truth) in given for test, truth in conditions[node]):
            new = {client: None for y in node.outputs for client, _ in y.clients if client not in reached}
            reached |= new
            pending += new
    return found


def _waits_for(nodes: list[Node], writer: Node, before: dict[Node, list[Node]]) -> bool:
    reached, pending = set(), list(nodes)
    while pending and writer not in reached:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += [*(x.owner for x in node.inputs if x.owner), *before.get(node, ())]
    return writer in reached


edits = repair("lazy-branches", lazy_orderings=lazy_orderings)
edits["theano.gof.vm"] = {
    "ords = fgraph.orderings()": "ords = lazy_orderings(fgraph)",
    "ords = self.fgraph.orderings()": "ords = lazy_orderings(self.fgraph)",
}
