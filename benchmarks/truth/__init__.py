"""Whether the captions are true, and whether kacap knows when they are not."""
