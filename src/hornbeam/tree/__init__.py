"""Growing trees from gradients. Nothing here knows the loss."""
