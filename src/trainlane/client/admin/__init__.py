"""Setting up, checking and tidying a cluster."""
