"""What this machine can do."""

import torch


def cpu_instructions() -> str:
    """ "bfloat16", or else torch's name for the widest vectors. `ATEN_CPU_CAPABILITY` narrows them."""
    vectors = torch.backends.cpu.get_cpu_capability()
    return "bfloat16" if vectors == "AVX512" and torch.cpu._is_avx512_bf16_supported() else vectors
