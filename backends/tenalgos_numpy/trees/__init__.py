"""The kernels of the tree engine. Threads take features, so no sum depends on their number."""
