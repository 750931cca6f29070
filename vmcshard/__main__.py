"""`python -m vmcshard`."""

from vmcshard.cli import main

main()
