"""A run's report as HTML, Markdown and CSV."""
