"""The kernels that fit and apply support vector machines with a kernel function."""
