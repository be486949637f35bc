"""Smaller samples and other views of a dataset."""
