"""Runs jobs on Ray: starting or joining it, placing jobs on nodes, and recovering from faults."""
