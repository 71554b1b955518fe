"""HuBMAP's classes."""

ORGANS = ("kidney", "largeintestine", "lung", "prostate", "spleen")
TITLES = ("Kidney", "Large intestine", "Lung", "Prostate", "Spleen")
SEXES = ("female", "male")
