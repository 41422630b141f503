"""Checks of a laptop and a cluster, each problem with its fix. `run.examine` runs them all."""
