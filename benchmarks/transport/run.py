"""Errors and coverage of `diffusion` on series whose answer is known, beside STACIE and kinisi.

python benchmarks/transport/run.py [acid] [tails] [others] [positions] [--seeds 16] [--peers]
"""

import argparse
import time
import warnings

import numpy as np
import spectra
import xarray as xr

import mdreduce

SETS = {"acid": spectra.SHORT_MEMORY, "tails": spectra.TAILS, "others": spectra.OTHERS}
SIZES = [(4, 1024), (4, 4096), (16, 16384)]
# Atoms, frames, and the variance of a position about its random walk, whose steps have variance 1.
WALKS = [(128, 128, 0.0), (32, 512, 1.0)]


def ours(variable, values):
    """Twice D, with its bounds."""
    runs = [f"run_{n}" for n in range(len(values))]
    traces = xr.Dataset(
        {variable: (("run", "time"), values)}, {"run": runs, "time": np.arange(float(values.shape[1]))}
    )
    found = mdreduce.fit(traces, model="diffusion", observe=variable)["diffusion_coefficient"]
    return 2 * found[["estimate", "lower", "upper"]].to_numpy(float)


def by_stacie(_, values):
    import stacie

    found = stacie.estimate_acint(
        stacie.compute_spectrum(values, prefactors=2.0), stacie.ExpPolyModel([0, 2])
    )
    return found.acint + 1.96 * found.acint_std * np.array([0, -1, 1])


def by_kinisi(_, values):
    import scipp as sc
    from ase import Atoms
    from kinisi.analyze import DiffusionAnalyzer

    side = 1000.0
    positions = values.reshape(-1, 3, values.shape[1]).transpose(2, 0, 1) + side / 2
    frames = [Atoms(f"Li{len(frame)}", frame, cell=[side] * 3, pbc=True) for frame in positions]
    step = 1.0 * sc.Unit("ps")
    found = DiffusionAnalyzer.from_ase(
        frames, specie="Li", time_step=step, step_skip=1 * sc.Unit("dimensionless"), progress=False
    )
    found.diffusion(step, progress=False)
    return 2 * np.quantile(sc.to_unit(found.D, "angstrom^2/ps").values, [0.5, 0.025, 0.975])


def report(title, methods, variable, samples):
    for name, method in methods.items():
        method(variable, samples[0])
        start = time.process_time()
        found = np.array([method(variable, values) for values in samples])
        seconds = (time.process_time() - start) / len(samples)
        estimate, lower, upper = found[np.isfinite(found[:, 0])].T
        print(
            f"{title:28} {name:9} RMS error {np.sqrt(np.mean((estimate - 1) ** 2)):.4f}, covers "
            f"{np.mean((lower < 1) & (upper > 1)):.1%}, withheld {len(found) - len(estimate)} of "
            f"{len(found)}, {seconds:.2f} s",
            flush=True,
        )


def walk(atoms, frames, variance, seed):
    steps, noise = np.random.default_rng(seed).normal(size=(2, 3 * atoms, frames))
    return steps.cumsum(axis=1) + np.sqrt(variance) * noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SETS, "positions"])
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--peers", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(given.seeds)
    for name in given.sets:
        if name == "positions":
            methods = {"mdreduce": ours} | ({"kinisi": by_kinisi} if given.peers else {})
            for case in WALKS:
                report(f"walks {case}", methods, "position", [walk(*case, seed) for seed in seeds])
            continue
        methods = {"mdreduce": ours} | ({"STACIE": by_stacie} if given.peers else {})
        for size in SIZES:
            kernels = enumerate(SETS[name].values())
            samples = [spectra.sample(terms, *size, [seed, n]) for n, terms in kernels for seed in seeds]
            report(f"{name} {size}", methods, "velocity", samples)


if __name__ == "__main__":
    main()
