"""Exporting a run to the trackers that teams already have."""
