"""The read plan, and the threads and processes that carry it out."""
