"""Which field an image belongs to, whether it is like any that were learned, and which to teach next."""
