"""Reaching paths and URLs, the format that our stores share, and writing anything atomically."""
