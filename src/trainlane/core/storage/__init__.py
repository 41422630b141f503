"""The store, and files and folders on the volume."""
