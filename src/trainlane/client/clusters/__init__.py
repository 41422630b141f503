"""One sweep over several clusters: sharding it, starting and finding its runs, and joining their results."""
