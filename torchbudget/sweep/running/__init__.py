"""Computing runs: machines, plans, tiles, batches and scores."""
