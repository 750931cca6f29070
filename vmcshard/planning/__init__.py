"""From what the user asked for to an engine, with every open choice made and recorded."""
