"""Plain `nn.Module`s: encoders, the pyramid, and each task's head with its decoding."""
