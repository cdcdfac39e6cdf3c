"""AdaBoost for any number of classes: SAMME (Zhu, Zou, Rosset and Hastie, 2009)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenalgos.core.backend import Array, Backend, HostArray, step
from tenalgos.core.progress import Progress
from tenalgos.kernels.criteria import tie_margin

# The share of weight that a row keeps, as in scikit-learn.
LIGHTEST = float(np.finfo(np.float64).eps)


class Learner(NamedTuple):
    """The base classifier on its training rows. Arrays are on the device, with n cells each."""

    labels: Array
    weights: Array  # at the start
    fit: Callable[[Array], tuple[Any, Array]]  # from weights to a model and its predicted labels


class Rounds(NamedTuple):
    models: list[Any]
    weights: HostArray  # of each model's vote, and 0 for a round not run
    errors: HostArray  # and 1 for a round not run


def boost(ops: Backend, learner: Learner, n_classes: int, n_rounds: int, rate: float) -> Rounds:
    """Stops before a model that is no better than chance, and after one that is perfect."""
    rounds = Rounds([], np.zeros(n_rounds), np.ones(n_rounds))
    weights = _normalized(ops, learner.weights)
    with Progress("Boosting rounds", n_rounds) as progress:
        for done in range(n_rounds):
            model, predicted = learner.fit(weights)
            is_wrong, share = _judged(ops, predicted, learner.labels, weights)
            error = float(share)
            if error > 0 and error >= 1 - 1 / n_classes - tie_margin(ops):
                break
            vote = rate * math.log((1 - error) / error * (n_classes - 1)) if error else 1.0
            rounds.models.append(model)
            rounds.weights[done], rounds.errors[done] = vote, error
            if not error:
                break
            # Lowering the rows that are right, unlike raising the others, cannot overflow.
            weights = _reweighted(ops, weights, is_wrong, max(math.exp(-vote), LIGHTEST**2))
            progress.advance()
    return rounds


@step
def _judged(ops: Backend, predicted: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """1 for each row that is wrong and 0 for the others, and the former's share of the weight."""
    xp = ops.xp
    is_wrong = ops.cast(xp.reshape(predicted, (-1,)) != xp.reshape(labels, (-1,)), weights.dtype)
    return is_wrong, xp.sum(weights * is_wrong) / xp.sum(weights)


@step
def _normalized(ops: Backend, weights: Array) -> Array:
    xp = ops.xp
    return xp.maximum(weights / xp.sum(weights), LIGHTEST * ops.cast(weights > 0, weights.dtype))


@step
def _reweighted(ops: Backend, weights: Array, is_wrong: Array, factor: float) -> Array:
    return _normalized(ops, weights * ops.xp.maximum(is_wrong, factor))


@step
def with_ballots(ops: Backend, votes: Array, ballots: Array, weight: float) -> Array:
    """(classes, n) votes, after one model has chosen a class for each row."""
    chosen = ops.xp.reshape(ballots, (-1,)) == ops.arange(votes.shape[0], ballots.dtype)[:, None]
    return votes + weight * ops.cast(chosen, votes.dtype)
