"""Reads users' weights files without running any code in them."""
