"""Writes a sweep's winning policy, its trained model and an Optuna study."""
