"""Blocks and Fuel train, save and resume. Blocks is not on PyPI, so these skip unless it is installed."""

import numpy as np
import pytest
import theano
from numpy.testing import assert_allclose, assert_array_equal
from rewrite_support import scans_in, theano_ops_in_python

import mklrnn

pytest.importorskip("blocks.main_loop")
pytest.importorskip("fuel.datasets")

import blocks_programs  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.mark.parametrize("cost", ["encoder_cost", "generator_cost", "attention_cost"])
def test_a_main_loop_trains_fused_and_resumes_from_its_checkpoint(cost, tmp_path):
    from blocks import serialization

    cost_of, path = getattr(blocks_programs, cost), tmp_path / "checkpoint.tar"
    stock_mode = theano.compile.get_default_mode().excluding("mklrnn")
    with theano_ops_in_python():
        stock = blocks_programs.main_loop(cost_of, tmp_path / "stock.tar", stock_mode)
        stock.run()
        loop = blocks_programs.main_loop(cost_of, path)
        loop.run()
        with path.open("rb") as file:
            stored, resumed = serialization.load_parameters(file), serialization.load(file)
        stock.run()
        resumed.run()

    assert scans_in(stock.algorithm._function)
    for each in loop, resumed:
        assert not scans_in(each.algorithm._function), mklrnn.explain(each.algorithm._function)
    assert sorted(map(np.sum, stored.values())) == sorted(p.get_value().sum() for p in loop.model.parameters)
    assert len(blocks_programs.costs(resumed)) == 8
    assert_allclose(blocks_programs.costs(resumed), blocks_programs.costs(stock), 1e-5)


def test_fuel_reads_the_hdf5_file_that_it_wrote(tmp_path):
    import h5py
    from fuel import datasets, schemes, streams

    features = np.arange(12.0).reshape(6, 2)
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        file["features"] = features
        splits = {"train": {"features": (0, 4)}, "test": {"features": (4, 6)}}
        file.attrs["split"] = datasets.H5PYDataset.create_split_array(splits)
    dataset = datasets.H5PYDataset(str(tmp_path / "data.hdf5"), ["train"])
    stream = streams.DataStream(dataset, iteration_scheme=schemes.ShuffledScheme(4, 3))
    rows = np.concatenate([batch for (batch,) in stream.get_epoch_iterator()])
    assert_array_equal(np.sort(rows, axis=0), features[:4])
