"""TOML run files: their schema, and the objects built from them."""
