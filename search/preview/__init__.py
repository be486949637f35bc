"""Draws the user's own images under augmentation policies."""
