"""Decodes image files into the image store, and serves batches from it on a device."""
