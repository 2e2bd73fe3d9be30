"""From a record to its bytes: ranges, shard files and caches."""
