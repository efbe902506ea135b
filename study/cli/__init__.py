"""The `study` command: one module for each subcommand."""
