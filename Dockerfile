# Any image with python3 (3.11 or newer), its venv module, a shell and CA certificates.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# The clouds whose SDKs go in.
ARG EXTRAS=aws,gcp,azure,openstack
# Further driver packages, separated by spaces: pip requirements, or folders under ./drivers.
ARG DRIVERS=
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tools/bin:$PATH
WORKDIR /source
COPY requirements-image.txt ./
# pip and setuptools stay in a venv of their own, which is left behind.
RUN python3 -m venv --without-pip /opt/mcm \
 && python3 -m venv /opt/tools \
 && pip install --constraint requirements-image.txt setuptools
COPY . ./
RUN set -f \
 && python3 -c 'from setuptools import build_meta; build_meta.build_wheel("/wheel")' \
 && pip --python /opt/mcm/bin/python install --constraint requirements-image.txt \
      "$(find /wheel -name '*.whl')${EXTRAS:+[$EXTRAS]}" ${DRIVERS} \
 && chmod -R a+rX /opt/mcm

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="mcm-safety" \
      org.opencontainers.image.description="Finds and deletes the cloud VMs that no Kubernetes Machine owns"
COPY --from=build /opt/mcm /opt/mcm
# Only /tmp is written to, so the root file system can be read-only.
ENV PATH=/opt/mcm/bin:$PATH HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
# Threads otherwise get a heap each, which adds about a fifth to the memory.
ENV MALLOC_ARENA_MAX=2
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["mcm"]
CMD ["--help"]
