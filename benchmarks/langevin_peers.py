"""A peer's whole script: read one table, fit it, and print the estimates under mdreduce's names.

python langevin_peers.py PEER TABLE
"""

import json
import sys

import numpy as np
import pandas as pd


def by_pymle(velocity: np.ndarray, gap: float) -> dict:
    """Exact transitions and L-BFGS-B, which is faster than its default, from within a factor of two."""
    from pymle.core.TransitionDensity import ExactDensity
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.fit.Minimizer import ScipyMinimizer
    from pymle.models.OrnsteinUhlenbeck import OrnsteinUhlenbeck

    bounds, minimiser = [(0.01, 10), (-1, 1), (0.1, 10)], ScipyMinimizer("L-BFGS-B", 1e-8, {"maxiter": 250})
    estimator = AnalyticalMLE(velocity, bounds, gap, ExactDensity(OrnsteinUhlenbeck()), minimiser)
    friction, _, kick = estimator.estimate_params(np.array([1.0, 0.0, 1.5])).params
    return {"friction": friction, "diffusion_coefficient": (kick / friction) ** 2 / 2}


def by_sfi(position: np.ndarray, gap: float, parametric: bool) -> dict:
    """The same terms as mdreduce's: a cubic force and linear friction. It is told that there is no noise."""
    from SFI import Basis, TrajectoryCollection, UnderdampedLangevinInference
    from SFI.bases import V, monomials_up_to

    inference = UnderdampedLangevinInference(TrajectoryCollection.from_arrays(X=position[:, None], dt=gap))
    basis = Basis.stack([monomials_up_to(3, dim=1, rank="vector"), V(dim=1)])
    if parametric:
        inference.infer_force(basis, Lambda=np.zeros((1, 1)))
    else:
        inference.compute_diffusion_constant("WeakNoise")
        inference.infer_force_linear(basis, preset="clean")
    inference.compute_force_error()
    *forces, slope = np.ravel(inference.force_coefficients).tolist()
    found = {"friction": -slope, "diffusion_coefficient": inference.diffusion_average.item() / slope**2}
    return found | {f"force_{power}": force for power, force in enumerate(forces)}


if __name__ == "__main__":
    peer, table = sys.argv[1], pd.read_csv(sys.argv[2])
    data = table["value"].to_numpy(), table["time"][1]
    print(json.dumps(by_pymle(*data) if peer == "pymle" else by_sfi(*data, peer == "SFI, parametric")))
