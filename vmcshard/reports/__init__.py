"""Reports from run directories: status, stale results, the audit of shards, and extrapolations."""
