"""Training a network by gradient descent: fine-tuning and pre-training."""
