"""What a worker does: one task makes one shard and its receipt."""
