"""Label tables: reading them as people save them, and joining their rows to files."""
