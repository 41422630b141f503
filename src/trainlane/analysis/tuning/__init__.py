"""Choosing a job's next trial, and its best values, from the trials so far. All of it is pure."""
