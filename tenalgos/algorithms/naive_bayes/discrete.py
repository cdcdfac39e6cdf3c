"""What the models that count share: smoothing, priors and sums by class."""

import warnings
from typing import Any

import numpy as np

from tenalgos.algorithms.naive_bayes.base import NaiveBayes
from tenalgos.core import checks
from tenalgos.core.backend import Array, Backend, HostArray
from tenalgos.core.block import Block, Entries
from tenalgos.core.memory import check_result_fits
from tenalgos.core.selection import BackendLike
from tenalgos.kernels.classes import class_sums, sparse_class_sums

_LEAST_ALPHA = 1e-10  # unless `force_alpha`, as in scikit-learn
_COPIES = 6  # of the table of counts, that a fit holds at once


class DiscreteNB(NaiveBayes):
    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        backend: BackendLike = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.backend = backend

    def _alpha(self) -> HostArray:
        """(d,) pseudo-counts."""
        alpha: HostArray
        if np.ndim(self.alpha) == 0:
            alpha = np.full(self.n_features_in_, checks.check_amount(self.alpha, "alpha"))
        else:
            alpha = checks.as_parameter(self.alpha, "alpha", (self.n_features_in_,), "n_features,")
            checks.check_amount(float(alpha.min()), "Every alpha")
        if checks.check_flag(self.force_alpha, "force_alpha") or alpha.min() >= _LEAST_ALPHA:
            return alpha
        warnings.warn(
            f"alpha too small: raised to {_LEAST_ALPHA:.1e}; set force_alpha=True to keep it.",
            stacklevel=2,
        )
        return alpha.clip(min=_LEAST_ALPHA)

    def _log_priors(self) -> HostArray:
        counts = self._class_counts
        if self.class_prior is None:
            fitted = checks.check_flag(self.fit_prior, "fit_prior")
            return log_shares(counts if fitted else np.ones_like(counts))
        priors = checks.as_parameter(self.class_prior, "class_prior", counts.shape, "n_classes,")
        if priors.min() < 0 or not priors.any():
            raise ValueError("class_prior must be non-negative, and not all zero.")
        return np.log(priors)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on scikit-learn's test data, which are not counts
        return tags


def log_shares(counts: HostArray) -> HostArray:
    """Logs of each count's share along the last axis. With no counts at all, shares are equal."""
    totals = counts.sum(axis=-1, keepdims=True)
    if not np.isfinite(totals).all():
        raise ValueError("The weighted counts exceed float64; rescale X or sample_weight.")
    if not totals.all():
        counts, totals = counts + (totals == 0), totals + counts.shape[-1] * (totals == 0)
    shares: HostArray = counts / totals
    return np.log(shares, out=shares)


def check_table_fits(k: int, width: int, remedy: str) -> None:
    check_result_fits(
        8 * _COPIES * k * width, f"Counting {k:,} classes x {width:,} columns", remedy
    )


def sums_by_class(
    ops: Backend, block: Block, weights: Array | None, labels: Array, shape: tuple[int, int]
) -> HostArray:
    """(k, d) on the host, where blocks add up in float64 whatever the device."""
    if isinstance(block.values, Entries):
        sums = sparse_class_sums(ops, block.values, weights, labels, k=shape[0], d=shape[1])
    else:
        sums = class_sums(ops, block, weights, labels, k=shape[0])
    return ops.to_host(sums).astype(np.float64, copy=False)
