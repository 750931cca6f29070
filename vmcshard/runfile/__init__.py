"""The schema of TOML run files, and the code that builds and runs what they describe."""
