"""Naive Bayes: what the models share, and one file for each kind of column."""

from tenalgos.algorithms.naive_bayes.categorical import CategoricalNB
from tenalgos.algorithms.naive_bayes.counts import BernoulliNB, MultinomialNB
from tenalgos.algorithms.naive_bayes.gaussian import GaussianNB
from tenalgos.algorithms.naive_bayes.mixed import MixedNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MixedNB", "MultinomialNB"]
