"""What a sweep is to run: its spec, and the grid of runs that it stands for."""
