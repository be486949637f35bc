"""Someone else's Ray cluster: joining it, and submitting a sweep to it."""
