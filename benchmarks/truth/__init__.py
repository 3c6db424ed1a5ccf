"""Whether teaching makes captions truer."""
