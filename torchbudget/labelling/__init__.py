"""`torchbudget pick`: label a table with no Python, and no state but the files."""
