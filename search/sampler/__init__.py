"""Chooses the next policy to try, stops weak trials early, and ranks the finished ones."""

from search.sampler.sampler import Sampler
from search.sampler.searcher import Searcher

__all__ = ["Sampler", "Searcher"]
