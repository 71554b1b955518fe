"""The tasks: how each sort of truth is stored, moved, batched, scored, drawn and exported."""
