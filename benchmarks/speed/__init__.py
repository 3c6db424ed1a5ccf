"""How fast kacap is, as ratios measured in one run."""
