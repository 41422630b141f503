"""PAI-DSW notebooks with a job's image and volume."""
