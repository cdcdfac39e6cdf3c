"""The kernels that fit linear support vector machines."""
