"""NetKet operators as term tables, with what they conserve and their signs."""
