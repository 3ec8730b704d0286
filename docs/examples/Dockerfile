# UNBUILT: no image has been built from this file. Its RUN line has been run outside a container. See docs/workflows.md.
#
#     docker build -f docs/examples/Dockerfile -t gleason-jax .
#     docker build -f docs/examples/Dockerfile -t gleason-jax:gpu --build-arg EXTRAS=cuda,train .

# JAX's wheels bring CUDA's libraries, so the GPU image needs no other base.
FROM python:3.12-slim

ARG EXTRAS=""
WORKDIR /opt/gleason-jax
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY kernels kernels
COPY gleason_jax gleason_jax
RUN python -m venv venv && venv/bin/pip install --no-cache-dir -c requirements.lock ".${EXTRAS:+[$EXTRAS]}"

# Any user may run it, so its caches go where anyone can write. Mount /tmp/cache to keep the compiled networks.
ENV PATH=/opt/gleason-jax/venv/bin:$PATH XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/cache/matplotlib
USER 1000
WORKDIR /data
# No entry point, because workflow engines start a shell in it.
CMD ["gleason-jax", "--help"]
