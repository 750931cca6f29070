"""What a run directory tells: its status, the audit of its shards, and extrapolations."""
