"""Pure analysis of the files that the probe leaves in an attempt's folder."""
