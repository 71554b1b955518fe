"""The kinds of target. Each knows how it is stored, batched, drawn, scored and submitted."""
