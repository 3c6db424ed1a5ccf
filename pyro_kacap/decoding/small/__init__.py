"""What the two decoders on the small transformer share."""
