"""The `study` command. `main.COMMANDS` lists the subcommands, and the module of each."""
