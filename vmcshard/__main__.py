"""The entry point of `python -m vmcshard`, which runs the command line."""

from vmcshard.cli import main

main()
