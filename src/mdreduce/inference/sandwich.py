"""A single run's error bars from the scatter between blocks of its time, which hold if the model is wrong."""

from functools import partial

import numpy as np
from scipy.special import ndtri, stdtrit

from mdreduce.inference.optimise import Optimum
from mdreduce.inference.pool import UPPER, Apart
from mdreduce.numerics.threads import side_by_side

BLOCKS = 24
FEWEST_BLOCKS, FEWEST_ROWS_IN_A_BLOCK = 6, 20


def with_blocks(apart: Apart, optimum: Optimum) -> Apart:
    """Each run's sandwich covariance, if the runs are long enough, and never below the likelihood's own.

    The likelihood is a product over rows, so a block's gradient is the change in that of the run cut off at
    either end of it. That needs no new compilation.
    """
    problem = optimum.problem
    cases, index = problem.cases, problem.members.ravel()
    place = np.cumsum(cases.rows.present.any(axis=2), axis=1)
    blocks = min(BLOCKS, int(np.median(place[:, -1])) // FEWEST_ROWS_IN_A_BLOCK)
    if blocks < FEWEST_BLOCKS:
        return apart

    def gradient_up_to(block: int) -> np.ndarray:
        present = cases.rows.present & (place <= place[:, -1:] * block // blocks)[..., None]
        cut = cases.without_priors()._replace(rows=cases.rows._replace(present=present))
        return problem.objective.gradient(cut, index, apart.u)[1]

    gradients = side_by_side(*(partial(gradient_up_to, block) for block in range(1, blocks + 1)))
    scores = np.nan_to_num(np.diff(gradients, axis=0, prepend=0))
    moves = np.einsum("rij,brj->bri", apart.covariance, scores - scores.mean(axis=0))
    covariance = np.einsum("bri,brj->rij", moves, moves) * blocks / (blocks - 1)
    least = apart.sd**2 * (ndtri(UPPER) / stdtrit(blocks - 1, UPPER)) ** 2
    # The likelihood's own correlations, scaled: blocks are too few to measure those of many parameters.
    widening = np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), least)) / apart.sd
    return apart._replace(
        covariance=apart.covariance * widening[:, :, None] * widening[:, None],
        dof=np.minimum(apart.dof, blocks - 1),
    )
