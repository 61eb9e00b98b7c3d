"""Hooks on loaders, losses, backward and optimizers, and the batches that they fill."""
