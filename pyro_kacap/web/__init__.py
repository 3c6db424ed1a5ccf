"""The annotation page, and the JSON API behind it. ``server.serve`` runs it."""
