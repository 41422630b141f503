"""OSS and S3: addresses, credentials, signing and reading."""
