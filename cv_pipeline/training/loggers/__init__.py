"""CSV, TensorBoard and Weights & Biases, behind one logger."""
