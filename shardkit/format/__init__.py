"""What a dataset holds: its files, manifest, index and records."""
