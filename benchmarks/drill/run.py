"""Fit problems whose answers are known, with default settings: run.py [WORD...] [--seeds N] [--first N].

Intervals should cover 92 to 98% under true models, of which at most 2% are withheld. At most 1% of the
answers to misfits may be wrong. The exit status is 1 if a count is further off than chance allows.
"""

import argparse
import sys
import zlib
from collections import Counter
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
from problems import Problem, answer
from scipy.stats import binom

FALSE_ALARM = 0.01


def all_problems() -> list[Problem]:
    names = sorted(
        path.stem for path in Path(__file__).parent.glob("*.py") if "\nPROBLEMS" in path.read_text()
    )
    return [problem for name in names if name != "run" for problem in import_module(name).PROBLEMS]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first", type=int, default=0)
    given = parser.parse_args()
    counts: dict[str, Counter[str]] = {
        "true models": Counter(),
        "misfits": Counter(),
        "late misfits": Counter(),
    }
    covered = runs = 0
    for problem in all_problems():
        if given.words and not any(word in problem.name for word in given.words):
            continue
        kind = "late misfits" if problem.late else "misfits" if problem.misfit else "true models"
        for seed in range(given.first, given.first + given.seeds):
            found = answer(problem, np.random.default_rng([seed, zlib.crc32(problem.name.encode())]))
            counts[kind][found.verdict] += 1
            covered, runs = covered + found.runs_covered, runs + found.runs
            alone = f" [{found.runs_covered} of {found.runs} runs]" if found.runs else ""
            print(f"{found.verdict:9} {problem.name}, seed {seed}: {found.text[:140]}{alone}", flush=True)
        jax.clear_caches()

    for kind, count in counts.items():
        print(f"{kind}: {', '.join(f'{n} {verdict}' for verdict, n in count.most_common()) or 'none'}")
    print(f"single runs under true models: {covered} of {runs} covered")
    true, misfits = counts["true models"], counts["misfits"] + counts["late misfits"]
    excesses = [
        (true["missed"], true["missed"] + true["right"], 0.08),
        (runs - covered, runs, 0.08),
        (true["withheld"], true.total(), 0.02),
        (misfits["wrong"], misfits.total(), 0.01),
        (true["crashed"] + misfits["crashed"], 1, 0.0),
    ]
    return any(binom.sf(count - 1, total, share) < FALSE_ALARM for count, total, share in excesses)


if __name__ == "__main__":
    sys.exit(main())
