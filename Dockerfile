# Two targets, `cpu` and `gpu`: see `make images` and docs/cluster.md. Each step is a script in
# docker/. CUDA, cuDNN and NCCL come as TensorFlow's own wheels, so both share one base.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG MICROMAMBA=docker.io/mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS system
COPY docker/install-system.sh /steps/
RUN /steps/install-system.sh
ENV PATH=/opt/trainer/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1
COPY docker/install-packages.sh /steps/
COPY setup.py pyproject.toml requirements.lock /source/
COPY trainer/__init__.py /source/trainer/
WORKDIR /source

FROM system AS cpu-packages
RUN /steps/install-packages.sh cpu

FROM system AS gpu-packages
RUN /steps/install-packages.sh gpu

FROM cpu-packages AS cpu-build
COPY docker/install-compilers.sh /steps/
RUN /steps/install-compilers.sh cpu
COPY . /source
RUN --mount=type=cache,target=/var/cache/trainer docker/build-wheels.sh cpu

FROM gpu-packages AS gpu-build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY docker/install-compilers.sh /steps/
RUN /steps/install-compilers.sh gpu
COPY . /source
RUN --mount=type=cache,target=/var/cache/trainer docker/build-wheels.sh gpu

FROM cpu-packages AS cpu
COPY docker/ /steps/
COPY --from=cpu-build /wheels /wheels
RUN /steps/install-wheels.sh cpu && /steps/create-user.sh
USER 1000
WORKDIR /home/trainer
RUN /steps/fetch-demo-model.sh
CMD ["trainer", "--help"]

FROM gpu-packages AS gpu
COPY docker/ /steps/
COPY --from=gpu-build /wheels /wheels
RUN /steps/install-wheels.sh gpu && /steps/create-user.sh
USER 1000
WORKDIR /home/trainer
RUN /steps/fetch-demo-model.sh
# The node supplies the driver: through NVIDIA's container runtime, or on GKE in /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=${PATH}:/usr/local/nvidia/bin
CMD ["trainer", "--help"]
