"""Loads what `augtune export` wrote, and uses it."""
