"""Small parts that know nothing of datasets."""
