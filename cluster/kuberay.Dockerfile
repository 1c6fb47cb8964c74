# The image for kuberay.yaml. From the top of a checkout:
#   docker build --file cluster/kuberay.Dockerfile --tag IMAGE .
# torch brings its own CUDA libraries, so one image without them serves head and workers.
FROM rayproject/ray:2.61.0-py311-cpu
WORKDIR /home/ray/gcm-ray
COPY --chown=ray:users pyproject.toml README.md ./
COPY --chown=ray:users gcm_ray gcm_ray
COPY --chown=ray:users cluster cluster
COPY --chown=ray:users sweeps sweeps
RUN build=$(mktemp -d) && cp -r . "$build" \
    && pip install --no-cache-dir --constraint cluster/constraints.txt "$build"
WORKDIR /home/ray
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
