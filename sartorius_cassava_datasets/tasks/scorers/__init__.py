"""How each kind of target reads predictions, scores them and writes them as text."""
