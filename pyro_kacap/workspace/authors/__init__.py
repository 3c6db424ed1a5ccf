"""Who wrote a text that lies in a user's file, and which caption an image therefore has."""
