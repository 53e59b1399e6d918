# NVIDIA's last build of TensorFlow 1: 1.15.5 on Python 3.8 and CUDA 12.1.
# It runs TensorFlow 1 code natively on cards that are too new for Google's builds, such as an A100.
ARG BASE=nvcr.io/nvidia/tensorflow:23.03-tf1-py3
FROM ${BASE}

# Ampere and later cards would round float32 products to TF32, which code of that age doesn't expect.
ENV NVIDIA_TF32_OVERRIDE=0

WORKDIR /job
CMD ["python"]
