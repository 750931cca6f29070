"""The life of a job's processes: how they start, meet, watch each other and stop."""
