"""The Pfaffian, a projected state of paired fermions that needs no conserved Sz."""
