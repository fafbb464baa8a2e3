"""Batches run side by side, in a process of their own since XLA sizes its pool once."""

import os
import subprocess
import sys

SCRIPT = """
import jax.numpy as jnp, numpy as np
from mdreduce.inference.batches import Batched

def factors(rows):
    return jnp.linalg.cholesky(jnp.exp(rows) * jnp.eye(2)).mean(axis=0) + jnp.sin(rows).mean()

print(Batched(factors, 1, 400_000)(np.zeros((1, 400_000, 2, 2)), np.zeros(24, int)).sum())
"""


def test_linear_algebra_in_every_thread_at_once_does_not_hang():
    environment = os.environ | {"PJRT_NPROC": "2"}
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, timeout=120)
    assert round(float(run.stdout)) == 48
