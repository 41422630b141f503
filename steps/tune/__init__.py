"""Running a job's trials, and then the job itself with the best values."""
