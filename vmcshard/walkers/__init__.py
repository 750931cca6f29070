"""Green's function Monte Carlo: walkers that follow imaginary time, guided by a wave function."""
