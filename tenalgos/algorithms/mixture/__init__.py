"""Gaussian mixtures: the covariance kinds, EM, its starts, and the estimator that joins them."""

from tenalgos.algorithms.mixture.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
