"""The optimisation step as a pure function, and the programs that it is compiled to."""
