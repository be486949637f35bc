"""Compares the finalists with the baselines on test, with confidence intervals."""
