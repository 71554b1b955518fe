"""What is measured: each suite chooses data and contenders, and returns tables."""
