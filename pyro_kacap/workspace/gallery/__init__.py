"""A folder of images as the page works through it."""
