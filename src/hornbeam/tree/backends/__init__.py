"""Where the training rows live. `base.py` is the interface, and `hornbeam.cuda` has a further back end."""
