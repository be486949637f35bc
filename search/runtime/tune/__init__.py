"""Schedules the coordinator's jobs as Ray Tune trials."""
