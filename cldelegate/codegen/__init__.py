"""Turns index arithmetic, formulas and templates into OpenCL C."""
