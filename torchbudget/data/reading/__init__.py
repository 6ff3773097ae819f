"""From a user's file to a table of cells, and from cells to values."""
