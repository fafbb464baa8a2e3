"""Each error model on the example's wave energy: its rate, and whether one run's error bar is true.

.venv/bin/python benchmarks/error_models.py
"""

from pathlib import Path

import yaml

import mdreduce
from mdreduce.core.comparison import compare

CHECKOUT = Path(__file__).parents[1]
ERRORS = {
    "thermal": {},
    "gaussian": {"errors": "gaussian"},
    "student_t": {"errors": "student_t"},
    "gp, exponential": {"errors": "gp"},
    "gp, exponential + sho": {"errors": "gp", "kernel": ["exponential", "sho"]},
    "copula, exponential": {"errors": "copula"},
}


def main() -> None:
    config = yaml.safe_load((CHECKOUT / "config.yaml").read_text())
    traces = mdreduce.load_ensemble(**config["ensembles"]["bar"], root=CHECKOUT)
    keys = {key: config["fits"]["ringdown"][key] for key in ("model", "observe", "validate", "constants")}
    fits = {name: mdreduce.fit(traces, **keys, **errors) for name, errors in ERRORS.items()}
    scores = compare(fits).set_index("fit")
    print("| Errors | decay_rate (95%) | Overconfidence | Left-out score | Velocity R² | With failed runs |")
    print("|---|---|---|---|---|---|")
    for name, fit in fits.items():
        rate, row = fit["decay_rate"], scores.loc[name]
        unscreened = fit.metrics["unscreened"]["decay_rate"]["estimate"]
        print(
            f"| {name} | {rate.estimate:.4f} ({rate.lower:.4f} to {rate.upper:.4f}) "
            f"| {row.overconfidence:.1f} | {row.score:.3f} | {row.velocity_r2:.2f} | {unscreened:.3f} |"
        )


if __name__ == "__main__":
    main()
