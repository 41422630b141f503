"""The JSON files that steps pass to each other and that users keep."""
