# Kaldi in /opt/kaldi, built for CUDA 12.6. Its makers rebuild this tag; append -YYYY-MM-DD for a fixed one.
ARG BASE=kaldiasr/kaldi:gpu-ubuntu22.04-cuda12
FROM ${BASE}

# The recipes call these, and the base has only what it takes to compile Kaldi.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bc flac gawk perl python-is-python3 \
    && rm -rf /var/lib/apt/lists/*

COPY kaldi-recipe kaldi-run mini-librispeech /usr/local/bin/
RUN cd /usr/local/bin && chmod 755 kaldi-recipe kaldi-run mini-librispeech

ENV KALDI_ROOT=/opt/kaldi
WORKDIR /job
