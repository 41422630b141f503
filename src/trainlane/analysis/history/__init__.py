"""Results over time, and the rule that finds a regression."""
