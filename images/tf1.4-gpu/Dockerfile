# TensorFlow 1.4.0 on Python 2.7, CUDA 8.0 and cuDNN 6, as Google published it.
# For Python 3.5, set BASE to tensorflow/tensorflow:1.4.0-gpu-py3.
ARG BASE=tensorflow/tensorflow:1.4.0-gpu
FROM ${BASE}

# NVIDIA has changed its signing key since, so its package lists would make `apt-get update` fail.
RUN rm -f /etc/apt/sources.list.d/cuda.list /etc/apt/sources.list.d/nvidia-ml.list

# Importing TensorFlow takes the driver, which a build doesn't have.
RUN python -m pip freeze 2>/dev/null | grep -E '^tensorflow(-gpu)?==1\.4\.'

# The base starts Jupyter in /notebooks.
WORKDIR /job
CMD ["python"]
