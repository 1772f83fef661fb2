"""The public functions, one file each: a signature, a docstring, and an algorithm on a space."""
