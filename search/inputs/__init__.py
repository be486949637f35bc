"""What a sweep's runs read: datasets, image stores and starting weights."""

from search.inputs.inputs import Inputs

__all__ = ["Inputs"]
