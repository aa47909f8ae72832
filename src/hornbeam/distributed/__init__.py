"""Training by several workers, whatever starts them and carries their messages."""
