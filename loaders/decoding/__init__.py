"""From bytes to pixels: crops, and calls to the kernel."""
