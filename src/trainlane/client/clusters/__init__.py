"""One sweep over several clusters: dividing it, starting and finding its runs, and joining their results."""
