"""A prepared dataset for other tools: trainers' layouts, frames, diffs and Croissant."""
