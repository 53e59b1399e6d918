# TensorFlow 1.4.0 on Python 2.7, for the CPU. x86-64 only, as TensorFlow's wheel is.
# BASE may be any image with Python 2.7 (UCS-4), pip and libstdc++.
ARG BASE=python:2.7.18-slim-buster
FROM ${BASE}

COPY requirements.txt /opt/tf1.4-cpu/requirements.txt
RUN python -m pip install --no-cache-dir --disable-pip-version-check --no-python-version-warning \
        --require-hashes --requirement /opt/tf1.4-cpu/requirements.txt \
    && python -c "import tensorflow; assert tensorflow.__version__ == '1.4.0'"

CMD ["python"]
