"""Drawn pictures, for a demo that needs no download."""
