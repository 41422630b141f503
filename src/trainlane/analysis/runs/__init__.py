"""A run's results as rows and series, for tables, charts and history."""
