"""The families of metrics: blockwise NumPy kernels, from two blocks of rows to their values."""
