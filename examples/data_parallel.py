"""Data-parallel training over MPI: `mpiexec -n 2 python examples/data_parallel.py [WEIGHTS.npz]`.

Every rank holds the whole model and takes a share of each batch. The gradients are summed over the ranks,
so any number of ranks arrives at the weights of one process. Needs mpi4py: `pip install 'mklrnn[mpi]'`.
"""

import os
import sys
import traceback

from mpi4py import MPI

UPDATES, STEPS, BATCH, HIDDEN = 200, 12, 33, 16


def divide_threads(world: MPI.Intracomm) -> None:
    """Give each rank its share of the CPUs of its machine, unless the user has chosen.

    mklrnn and NumPy both read OMP_NUM_THREADS, NumPy as it is imported. Their own variables win over it.
    """
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED)
    cpus = set().union(*neighbours.allgather(os.sched_getaffinity(0)))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, len(cpus) // neighbours.size)))


def train(world: MPI.Intracomm, path: str | None) -> None:
    """Learn the mean of a sequence of any length."""
    import numpy as np
    import theano
    import theano.tensor as T

    import mklrnn

    dtype = theano.config.floatX
    layer = mklrnn.layers.GRU(1, HIDDEN, seed=0)  # one seed, so that all ranks start alike
    x, lengths, target = T.tensor3("x"), T.lvector("lengths"), T.vector("target")
    _, last = layer(x, lengths=lengths)
    # Dividing by the whole batch makes the ranks' losses add up, however unequal their shares are.
    loss = T.sum((last[0, :, 0] - target) ** 2) / BATCH
    evaluate = theano.function([x, lengths, target], [loss, *T.grad(loss, layer.params)])

    random = np.random.RandomState(0)
    mine = slice(world.rank, None, world.size)
    for update in range(1, UPDATES + 1):
        sizes = random.randint(1, STEPS + 1, BATCH)
        data = random.uniform(-1, 1, (STEPS, BATCH, 1)).astype(dtype)
        means = np.array([data[:size, row].mean() for row, size in enumerate(sizes)])
        results = evaluate(data[:, mine], sizes[mine], means[mine])

        # One message carries the loss and all the gradients.
        message = np.concatenate([result.ravel() for result in results])
        world.Allreduce(MPI.IN_PLACE, message)
        total, *gradients = np.split(message, np.cumsum([result.size for result in results[:-1]]))
        for param, gradient in zip(layer.params, gradients, strict=True):
            value = param.get_value(borrow=True)
            param.set_value(value - 0.5 * gradient.reshape(value.shape), borrow=True)
        if world.rank == 0 and (update == 1 or update % 50 == 0):
            print(f"update {update}: loss {total[0]:.4f}")

    if world.rank == 0:
        threads = os.environ.get("MKLRNN_NUM_THREADS") or os.environ["OMP_NUM_THREADS"]
        print(f"ranks: {world.size}; threads for each: {threads}")
        if path:
            np.savez(path, **layer.state_dict())


if __name__ == "__main__":
    try:
        divide_threads(MPI.COMM_WORLD)
        train(MPI.COMM_WORLD, sys.argv[1] if len(sys.argv) > 1 else None)
    except BaseException:
        # The other ranks would wait for this one for ever.
        traceback.print_exc()
        MPI.COMM_WORLD.Abort(1)
