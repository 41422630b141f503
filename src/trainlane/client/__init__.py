"""The laptop's side: the Python API, and all that submits, follows and administers runs."""
