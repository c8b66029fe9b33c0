"""The graph of a function or of a Keras model, with constants in place of its weights."""

import copy
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import theano.tensor as T
from theano import gof
from theano.compile.function_module import FunctionMaker

from ..makers import maker_of
from ..ops.recurrence import Variable
from ..rewrite.graphs import substitute
from .overwriting import spare_inputs
from .pruning import pruned
from .weights import thaw


class Snapshot(NamedTuple):
    """The maker of a function, and copies of its inputs and outputs, which a caller may change."""

    maker: FunctionMaker
    inputs: list[Any]
    outputs: list[Any]

    @property
    def updated(self) -> list[Any]:
        return [given for given in self.inputs if given.update is not None]

    @property
    def roots(self) -> list[Variable]:
        return [out.variable for out in self.outputs] + [given.update for given in self.updated]

    def point_to(self, roots: Iterable[Variable], leaves: Mapping[Variable, Variable]) -> None:
        """Make its own roots copies of `roots` that start from other `leaves`."""
        copies = dict(leaves)
        new = (substitute(root, copies) for root in roots)
        for out in self.outputs:
            out.variable = next(new)
        for given in self.updated:
            given.update = next(new)


def of(fn: Any, chosen: Sequence[int | str] | None = None) -> Snapshot:
    """With only the `chosen` outputs."""
    maker, storage = maker_of(fn, optimised=False)
    maker = maker if chosen is None else _with_outputs(maker, chosen)
    return _needed(_with_constants(maker, storage), keeps_updates=chosen is None)


def _with_outputs(maker: FunctionMaker, chosen: Sequence[int | str]) -> FunctionMaker:
    keys, count = list(maker.output_keys or ()), len(maker.outputs)

    def place(entry: Any) -> int:
        is_position = isinstance(entry, numbers.Integral) and not isinstance(entry, bool)
        if is_position and -count <= int(entry) < count:
            return int(entry)
        if entry not in keys:
            with_keys = f", with the keys {keys}" if keys else ""
            raise ValueError(f"outputs has {entry!r}; fn has {count} outputs{with_keys}")
        return keys.index(entry)

    if not isinstance(chosen, list | tuple | range) or not chosen:
        raise ValueError(f"outputs is {chosen!r}; it must be a list of one or more positions, such as [0]")
    places, maker = list(map(place, chosen)), copy.copy(maker)
    maker.outputs, maker.unpack_single = [maker.outputs[i] for i in places], False
    maker.output_keys = [keys[i] for i in places] if keys else None
    return maker


def _needed(whole: Snapshot, keeps_updates: bool) -> Snapshot:
    """Without the shared variables that nothing reads. A graph that is not yet optimised is pruned."""
    leaves = {given.variable: given for given in whole.inputs}
    kept = {x for x, given in leaves.items() if not given.shared or (keeps_updates and not _is_generator(x))}
    while True:
        part = whole._replace(inputs=[given for x, given in leaves.items() if x in kept])
        roots = part.roots if whole.maker.accept_inplace else pruned(part.roots, leaves)
        if not (more := (leaves.keys() - kept).intersection(gof.graph.inputs(roots))):
            part.point_to(roots, {})
            return part
        kept |= more


def _is_generator(x: Variable) -> bool:
    return bool(getattr(x.tag, "is_rng", False))


def _with_constants(maker: FunctionMaker, storage: Sequence[gof.Container]) -> Snapshot:
    """The shared variables that it does not update become constants."""
    inputs, leaves = [], {}
    for given, inner, container in zip(maker.inputs, maker.fgraph.inputs, storage, strict=True):
        leaf, kept = given.variable, copy.copy(given)
        if given.update is not None and given.value is not None:
            kept.value = container
        elif given.shared and isinstance(leaf.type, T.TensorType):
            leaf = T.TensorConstant(leaf.type, container.storage[0].copy("K"), leaf.name)
        elif given.shared:  # a sparse matrix, say
            kept.value = gof.Container(leaf.type, copy.deepcopy(container.storage))
        if hasattr(leaf, "_keras_history") or _is_generator(leaf) or leaf.owner:
            # Through these a pickle would hold the whole model. A shared variable's clone shares its value.
            leaf = kept.variable = leaf.clone()
            leaf.tag.stated_shape = stated_shape(given.variable)
        # The outputs of a copy that was pickled before format 4 start from the inner variables.
        leaves[given.variable] = leaves[inner] = leaf
        if leaf is kept.variable:
            inputs.append(kept)
    new = Snapshot(maker, inputs, [copy.copy(out) for out in maker.outputs])
    new.point_to(new.roots, leaves)
    # The graph of a frozen function is optimised already, and no op may overwrite what has become a constant.
    for node in gof.graph.io_toposort([], new.roots):
        spare_inputs(node)
        thaw(node)
    return new


def stated_shape(x: Variable) -> tuple[int | None, ...]:
    """The one that a Keras model gave its input, if any."""
    return getattr(x, "_keras_shape", getattr(x.tag, "stated_shape", ()))
