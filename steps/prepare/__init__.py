"""The prepare step: check a run against its cluster. It mounts no volume."""
