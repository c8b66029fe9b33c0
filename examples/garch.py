"""Fit a GARCH(1, 1) model to simulated returns with PyMC3. docs/pymc3.md has the line that installs it.

python -m mklrnn run examples/garch.py
"""

import numpy as np
import pymc3 as pm


def simulate(omega: float, alpha: float, beta: float, days: int) -> np.ndarray:
    returns, variance = np.random.default_rng(0).normal(size=days), 1.0
    for day in range(days):
        returns[day] *= np.sqrt(variance)
        variance = omega + alpha * returns[day] ** 2 + beta * variance
    return returns


with pm.Model():
    omega = pm.HalfNormal("omega", 1)
    alpha = pm.Uniform("alpha", 0, 1)
    beta = pm.Uniform("beta", 0, 1 - alpha)
    # Theano would make a plain 1.0 a float32, and the other states are float64.
    pm.GARCH11("returns", omega, alpha, beta, np.float64(1), observed=simulate(0.2, 0.3, 0.5, days=2000))
    trace = pm.sample(1000, tune=1000, cores=2, random_seed=1)
    print(pm.summary(trace)[["mean", "sd", "r_hat"]])
