"""How often a law's 95% interval holds the truth, and how often a wrong law is withheld. NumPy only.

python benchmarks/laws.py [STUDIES]
"""

import sys

import numpy as np

from mdreduce.api.meta_regression import Points, straight_line

# Each point's error is about 2% of its value, and comes from this many replicas.
ERROR, REPLICAS = 0.02, (5, 25)
CONDITIONS = (3, 4, 6, 10)
SCATTERS = (0, 1, 2.5)


def study(random, truth, scatter, replicas):
    errors = ERROR * np.exp(0.3 * random.standard_normal(len(truth)))
    y = truth + np.hypot(errors, scatter * ERROR) * random.standard_normal(len(truth))
    sd = errors * np.sqrt(random.chisquare(replicas - 1, len(truth)) / (replicas - 1))
    return Points(y, sd, np.full(len(truth), replicas - 1.0))


def outcomes(count, scatter, replicas, studies, curvature=0.0):
    """The share of studies that are withheld, and of the others those that cover the intercept and slope."""
    random, x, covered = np.random.default_rng(count), np.linspace(1, 2, count), []
    for _ in range(studies):
        found = straight_line(x, study(random, x + curvature * (x - 1.5) ** 2, scatter, replicas))
        if not found.misfit(size=1.0):
            covered.append(np.abs(found.coefficients - [0, 1]) < found.errors(np.eye(2))[1])
    return 1 - len(covered) / studies, np.mean(covered) if covered else np.nan


if __name__ == "__main__":
    studies = int(sys.argv[1]) if sys.argv[1:] else 4000
    print(
        "replicas, conditions; covered (withheld) at scatters of", SCATTERS, "errors; a curved law withheld"
    )
    for replicas in REPLICAS:
        for count in CONDITIONS:
            found = [outcomes(count, scatter, replicas, studies) for scatter in SCATTERS]
            cells = [f"{covered:.1%} ({withheld:.1%})" for withheld, covered in found]
            print(
                replicas, count, *cells, f"{outcomes(count, 0, replicas, studies // 10, 1)[0]:.0%}", sep=" | "
            )
