"""The commands. Each parses its flags, makes one call to the library and prints the result."""
