"""One module for each command. Each parses its flags and prints."""
