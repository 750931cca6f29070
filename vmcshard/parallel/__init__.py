"""The mesh of devices, the communication between them, and the compilation of programs for it."""
