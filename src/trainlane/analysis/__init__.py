"""Metrics, diagnosis, history and reports: pure work on logs and results, which needs no cluster."""
