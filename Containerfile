# One image for a site and for a coordinator. docs/containers.md says how to build and run it.
# The layers go from what changes least to what changes most.

ARG BASE=debian:12-slim

FROM $BASE AS python
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        ca-certificates fonts-noto-cjk python3 python3-venv tini tzdata \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/densa \
    && useradd --uid 10001 --gid 0 --no-create-home --home-dir /var/lib/densa/cache \
        --shell /usr/sbin/nologin densa
ENV PATH=/opt/densa/bin:$PATH

# Each list is copied on its own, so a layer is rebuilt only if its list has changed.
FROM python AS requirements
COPY pyproject.toml constraints.txt /lists/
WORKDIR /lists
ARG EXTRA=""
RUN grep -E '^(torch|triton|cuda-|nvidia-|numpy=|pillow=)' constraints.txt >torch.txt \
    && python -c 'import os, tomllib; \
project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
extra = project["optional-dependencies"][os.environ["EXTRA"]] if os.getenv("EXTRA") else []; \
print(*project["dependencies"], *extra, sep="\n")' >dependencies.txt

FROM python AS dependencies
# Both secrets are optional, and no layer keeps them.
ARG PIP_CONFIG_FILE=/run/secrets/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
ARG TORCH_INDEX=""
COPY --from=requirements /lists/torch.txt /opt/densa/lists/
RUN --mount=type=secret,id=pip.conf --mount=type=secret,id=authority.pem \
    pip install --quiet --constraint /opt/densa/lists/torch.txt \
        ${TORCH_INDEX:+--no-deps --index-url "$TORCH_INDEX"} torch torchvision
COPY --from=requirements /lists/constraints.txt /lists/dependencies.txt /opt/densa/lists/
RUN --mount=type=secret,id=pip.conf --mount=type=secret,id=authority.pem \
    pip install --quiet --constraint /opt/densa/lists/constraints.txt \
        --requirement /opt/densa/lists/dependencies.txt 'setuptools>=77'

FROM dependencies AS application
COPY . /source
RUN pip install --quiet --no-cache-dir --no-index --no-deps --no-build-isolation \
        --prefix /application /source

FROM dependencies
# The group is root's, so that any user in it can make a home, as OpenShift expects.
RUN install -d -o densa -g 0 -m 775 /var/lib/densa && install -d /etc/densa
COPY --from=application /application /opt/densa
# Everything that is written goes to the volume. USER names a user that has no entry in passwd.
ENV DENSA_HOME=/var/lib/densa/home HOME=/var/lib/densa/cache TMPDIR=/var/lib/densa/temporary \
    USER=densa LANG=C.UTF-8 NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL org.opencontainers.image.title=Densa \
    org.opencontainers.image.description="Breast density research software, not a medical device"
USER 10001:0
WORKDIR /var/lib/densa
VOLUME /var/lib/densa
# A site's DICOM and HTTP ports, and a coordinator's port for the sites and its console.
EXPOSE 11112 8104 8443 8105
HEALTHCHECK --interval=30s --timeout=20s --start-period=30m CMD ["densa", "container", "health"]
ENTRYPOINT ["tini", "-s", "--", "densa"]
CMD ["container", "start"]
