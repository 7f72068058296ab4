"""A package, so that its S3 server ends with its last test."""
