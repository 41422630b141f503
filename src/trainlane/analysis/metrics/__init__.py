"""Metrics from any training log."""
