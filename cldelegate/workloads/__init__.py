"""The kernels: how each splits its work into tiles, and what its template in kernels/ needs to know."""
