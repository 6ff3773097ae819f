"""The public data sets that a spec can name."""
