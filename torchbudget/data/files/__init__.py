"""Reading the user's own files, from cells to prepared rows."""
