"""Decides which jobs to run and records their results. It does not depend on Ray."""
