"""Making, changing and measuring versions: fits, updates, fields and rollbacks."""
