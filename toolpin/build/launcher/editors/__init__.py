"""`compile_commands.json`, from which editors learn how each source is compiled."""

FILE_NAME = "compile_commands.json"
