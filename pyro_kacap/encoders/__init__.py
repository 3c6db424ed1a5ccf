"""The frozen networks that turn images into features and words into meanings, and the cache of their results."""
