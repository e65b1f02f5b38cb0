"""The model file and all that predicts with it. No Lightning here, and torch only for PyTorch models."""
