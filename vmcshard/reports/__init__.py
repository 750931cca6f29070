"""Reports from run directories: status, stale results, the audit of shards, fits and M(h)."""
