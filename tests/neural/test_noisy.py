"""Noisy neural models, against known dynamics."""

import numpy as np
from ringdowns import traces

import mdreduce

FRICTION, CAPACITY = 0.3, 20


def spring_in_a_bath(runs, rows, gap=0.1, substeps=20):
    """Position, momentum and the bath's energy, whose total is conserved."""
    random, step, paths = np.random.default_rng(0), gap / substeps, []
    q, p = 2 * random.normal(size=(2, runs))
    total = (q**2 + p**2) / 2 + CAPACITY * random.uniform(0.7, 1.3, runs)
    for _ in range(rows):
        paths.append((q, p, total - (q**2 + p**2) / 2))
        for normal in random.normal(size=(substeps, runs)):
            kT, q = (total - (q**2 + p**2) / 2) / CAPACITY, q + step / 2 * p
            p = (
                p
                - step * (q + FRICTION * (1 + 1 / CAPACITY) * p)
                + np.sqrt(2 * FRICTION * kT * step) * normal
            )
            q = q + step / 2 * p
    return gap * np.arange(rows), np.transpose(paths, (1, 2, 0))


def test_a_spring_in_a_bath_is_recovered_through_noise_of_measurement():
    time, exact = spring_in_a_bath(16, 250)
    seen = exact + 0.15 * np.random.default_rng(1).normal(size=exact.shape)
    data = traces(time, **dict(zip("qph", seen, strict=True)))
    fit = mdreduce.fit(
        data, model="neural_metriplectic", observe=list("qph"), options={"steps": 700, "size": 600}
    )
    assert fit.description["likelihood"] == "filter"
    assert fit.metrics["warnings"] == []
    assert min(fit.metrics["band_coverage"].values()) > 0.88
    q, p, heat = exact[..., ::10].reshape(3, -1)
    learned = mdreduce.evaluate(fit, np.c_[q, p, heat])
    slope = learned["energy_gradient"].to_numpy()
    for found, true in [
        (learned["drift"][:, :2], np.c_[p, -q - FRICTION * (1 + 1 / CAPACITY) * p]),
        (learned["covariance"][:, 1, 1] ** 0.5, np.sqrt(2 * FRICTION * heat / CAPACITY)),
        (slope[:, :2] / slope[:, 2:], np.c_[q, p]),
    ]:
        assert np.linalg.norm(found - true) < 0.2 * np.linalg.norm(true)


def test_noise_of_measurement_is_not_taken_for_a_drift():
    random, x, paths = np.random.default_rng(0), np.zeros(40), []
    for normal in random.normal(size=(500, 40)):
        paths.append(x := np.exp(-0.05) * x + np.sqrt(1 - np.exp(-0.1)) * normal)
    seen = np.transpose(paths) + 0.4 * random.normal(size=(40, 500))
    data = traces(0.05 * np.arange(500), x=seen)
    fit = mdreduce.fit(data, model="neural_sde", observe="x", options={"steps": 500, "size": 200})
    states = np.linspace(-1.5, 1.5, 21)
    assert fit.description["likelihood"] == "filter"
    assert abs(np.polyfit(states, mdreduce.evaluate(fit, states)["drift"][:, 0], 1)[0] + 1) < 0.12
