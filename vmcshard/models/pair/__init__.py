"""The pair product, and all that the Pfaffian shares with it, such as the fast updates."""
