"""Pure functions from ids, labels and sizes to classes, splits and shards."""
