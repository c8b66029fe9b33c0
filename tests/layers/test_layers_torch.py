"""With a PyTorch state dict, a layer gives PyTorch's outputs and gradients."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from api_support import as_list, assert_close, like, loss_of, only_our_ops_compile, randoms  # noqa: F401
from builds import each_dtype

import mklrnn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

DEEP = {"num_layers": 2, "bidirectional": True}
CASES = [
    *((name, {}, None) for name in mklrnn.layers.__all__),
    *((name, DEEP, [2, 5, 1, 4]) for name in mklrnn.layers.__all__),
    ("LSTM", DEEP | {"proj_size": 2, "batch_first": True}, [5, 3, 3, 1]),
    ("GRU", {"num_layers": 3, "bias": False, "batch_first": True}, None),
    ("RNN", DEEP | {"nonlinearity": "relu"}, None),
]


def torch_results(module, x, states, lengths):
    """The outputs, then the gradients of `loss_of` them for x, the states and the parameters."""
    x, *states = leaves = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, *states)]
    rnn, first = torch.nn.utils.rnn, module.batch_first
    packed = rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False) if lengths else x
    output, last = module(packed, tuple(states) if len(states) > 1 else next(iter(states), None))
    outputs = [rnn.pad_packed_sequence(output, first)[0] if lengths else output, *as_list(last)]
    weights = [torch.arange(out.numel(), dtype=out.dtype).add(i).sin() for i, out in enumerate(outputs)]
    loss = sum(out.flatten() @ weight for out, weight in zip(outputs, weights, strict=True))
    return [
        t.detach().numpy() for t in (*outputs, *torch.autograd.grad(loss, [*leaves, *module.parameters()]))
    ]


def our_results(layer, x, states, lengths):
    arrays = {f"input{i}": a for i, a in enumerate((x, *states))}
    x, *states = leaves = list(like(arrays).values())
    output, last = layer(x, tuple(states) if len(states) > 1 else next(iter(states), None), lengths)
    outputs = [output, *as_list(last)]
    gradients = T.grad(loss_of(outputs), leaves + layer.params)
    in_torch_layout = gradients[: len(leaves)] + [g.T for g in gradients[len(leaves) :]]
    return theano.function(leaves, outputs + in_torch_layout)(**arrays)


@pytest.mark.parametrize("name, options, lengths", CASES, ids=str)
@each_dtype
def test_outputs_and_gradients_match(name, options, lengths, engine, dtype):
    torch.manual_seed(0)
    module = getattr(torch.nn, name)(3, 6, **options).double()
    layer = getattr(mklrnn.layers, name)(3, 6, **options)
    layer.load_state_dict(module.state_dict())

    cells = module.num_layers * (1 + module.bidirectional)
    shapes = {"x": (4, 5, 3) if module.batch_first else (5, 4, 3), "h0": (cells, 4, module.proj_size or 6)}
    x, *states = randoms(shapes | ({"c0": (cells, 4, 6)} if name == "LSTM" else {}), dtype).values()
    assert_close(our_results(layer, x, states, lengths), torch_results(module, x, states, lengths), dtype)


@pytest.mark.parametrize("name, options", [case[:2] for case in CASES[3:]], ids=str)
def test_torch_loads_our_state_dict_and_agrees_from_a_zero_state(name, options):
    layer = getattr(mklrnn.layers, name)(3, 6, **options, seed=0)
    module = getattr(torch.nn, name)(3, 6, **options).double()
    assert list(layer.state_dict()) == list(module.state_dict())
    module.load_state_dict({key: torch.from_numpy(array) for key, array in layer.state_dict().items()})
    x = randoms({"x": (5, 4, 3)})["x"]
    assert_close(our_results(layer, x, [], None), torch_results(module, x, [], None))


def test_relu_has_torchs_slope_at_zero(engine):
    module = torch.nn.RNN(3, 6, nonlinearity="relu", bias=False).double()
    layer = mklrnn.layers.RNN(3, 6, nonlinearity="relu", bias=False)
    layer.load_state_dict(module.state_dict())
    x = np.zeros((2, 1, 3))
    assert_close(our_results(layer, x, [], None), torch_results(module, x, [], None))
