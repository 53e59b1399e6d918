# PyTorch 2.7.1 on Python 3.11 and CUDA 12.6.
ARG BASE=pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
FROM ${BASE}

# torch.compile builds its kernels with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git \
    && rm -rf /var/lib/apt/lists/*

# contrun checks the driver and the cards against these, so change them along with BASE.
ENV CUDA_VERSION=12.6 NVIDIA_REQUIRE_CUDA="cuda>=12.0"

WORKDIR /job
CMD ["python"]
