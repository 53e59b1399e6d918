# Mozilla's training image: DeepSpeech 0.9.3 in /DeepSpeech, on TensorFlow 1.15.4 and CUDA 10.0.
ARG BASE=mozilla/deepspeech-train:v0.9.3
FROM ${BASE}

# NVIDIA has changed its signing key since, so its package lists would make `apt-get update` fail.
RUN rm -f /etc/apt/sources.list.d/cuda.list /etc/apt/sources.list.d/nvidia-ml.list

# The Common Voice importer converts MP3 files with sox.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends sox libsox-fmt-mp3 \
    && rm -rf /var/lib/apt/lists/*

# Only root can write in /DeepSpeech.
WORKDIR /job
