"""A package, so that its cluster and its S3 server end with its last test."""
