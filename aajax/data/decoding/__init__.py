"""From files and arrays to pixels on one scale."""
