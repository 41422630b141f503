"""The HTTP client, with its retries."""
