"""The `frozen` method: a linear head on a pre-trained network's cached embeddings."""
