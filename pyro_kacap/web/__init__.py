"""The annotation page, and the JSON API behind it. ``Workspace.serve`` runs it."""
