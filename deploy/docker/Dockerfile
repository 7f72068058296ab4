# Build from the root of the checkout: docker build -f deploy/docker/Dockerfile -t fairaa-dask:0.2.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY fairaa_dask fairaa_dask
RUN python -m venv /opt/fairaa && /opt/fairaa/bin/pip install --no-cache-dir ".[s3,dashboard]"

FROM python:3.12-slim
COPY --from=build /opt/fairaa /opt/fairaa
RUN useradd --uid 1000 --user-group fairaa && install -d -o fairaa -g fairaa /data
# Numba cannot import cached kernels without a folder to write to. /tmp serves any user id.
ENV PATH=/opt/fairaa/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data
CMD ["fairaa", "--help"]
