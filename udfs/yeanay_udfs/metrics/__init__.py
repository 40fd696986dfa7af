"""Per-user ranking metrics and their sums."""
