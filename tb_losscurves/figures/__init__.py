"""Pictures for TensorBoard and for papers."""
