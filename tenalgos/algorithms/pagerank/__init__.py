"""PageRank."""

from tenalgos.algorithms.pagerank.ranking import pagerank

__all__ = ["pagerank"]
