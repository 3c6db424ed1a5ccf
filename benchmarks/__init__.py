"""Measurements of kacap on real data. From the repository's root, ``python -m benchmarks`` lists them."""
