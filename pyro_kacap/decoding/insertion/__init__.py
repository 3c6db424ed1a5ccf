"""The insertion decoder, which writes in parallel stages."""
