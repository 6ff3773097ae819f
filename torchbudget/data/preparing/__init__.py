"""From a table's cells to the rows that a learner takes."""
