"""Cloud Storage. Importing this package loads no Google library."""
