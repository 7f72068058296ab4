"""The form of a text file: its `rows`, the `headers` above its data and the `footers` below."""
