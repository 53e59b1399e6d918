"""GPUs: what NVML says of them, who holds them, and which run gets which."""
