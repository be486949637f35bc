"""Finds shifted images that are copies of training images."""
