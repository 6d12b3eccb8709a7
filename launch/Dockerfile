# The image that gke.sh builds, from the root of the checkout.
FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml README.md ./
COPY configs configs
COPY reidjax reidjax
RUN pip install --no-cache-dir ".[tpu,gcs]"
ENV PYTHONUNBUFFERED=1
