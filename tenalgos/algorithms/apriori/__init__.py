"""Frequent itemsets and association rules."""

from tenalgos.algorithms.apriori.mining import apriori

__all__ = ["apriori"]
