"""The cause of a failure, from the logs of any training job."""
