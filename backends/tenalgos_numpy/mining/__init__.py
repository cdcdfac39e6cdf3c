"""The kernels of Apriori and PageRank."""
