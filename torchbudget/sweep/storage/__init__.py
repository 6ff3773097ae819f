"""A sweep's directory, and files that are whole or absent."""
