"""Between listing and planning: whether the source was read right, and how it was read."""
