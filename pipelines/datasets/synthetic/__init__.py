"""Synthetic images, for a demo that needs no download."""
