"""Plain `nn.Module`s: encoders (backbones), the FPN, and the architectures with their heads and decoding."""
