"""The command line: flags to typed settings, progress, and errors without tracebacks."""
