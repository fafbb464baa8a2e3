"""Work that runs side by side. Batches get a process of their own, since XLA sizes its pool once."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from mdreduce.numerics.compilation import compiled

SCRIPT = """
import jax.numpy as jnp, numpy as np
from mdreduce.numerics.batches import Batched

def factors(rows):
    return jnp.linalg.cholesky(jnp.exp(rows) * jnp.eye(2)).mean(axis=0) + jnp.sin(rows).mean()

print(Batched(factors, 1, 400_000)(np.zeros((1, 400_000, 2, 2)), np.zeros(24, int)).sum())
"""


def test_linear_algebra_in_every_thread_at_once_does_not_hang():
    environment = os.environ | {"PJRT_NPROC": "2"}
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, timeout=120)
    assert round(float(run.stdout)) == 48


def test_a_model_that_keeps_its_arguments_can_be_compiled_from_two_threads():
    model = SimpleNamespace()

    def doubled(x):
        model.x = x
        time.sleep(0.05)
        return 2 * model.x

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda x: compiled(lambda x: doubled(x))(x), [1.0, 2.0])) == [2, 4]
