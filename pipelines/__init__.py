"""The code that a single run executes: datasets, image store, augmentation, models, training."""
