"""Runs plans: the only part of the package that talks to OpenCL."""
