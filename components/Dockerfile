# The image that every step runs in, for teams that build their own in place of `trainlane image push`.
# Build it from the repository's root:
#
#   docker buildx build -f components/Dockerfile --platform linux/amd64,linux/arm64 -t IMAGE --push .
#
# BASE         any Debian-based image with Python 3.11 or later, such as a mirror's copy of the default
# PIP_OPTIONS  "--index-url URL" for a mirror, or "--no-index --find-links /wheels" with a folder of wheels
#              mounted there (buildah and podman: --volume DIR:/wheels:ro)
ARG BASE=docker.io/library/python:3.12-slim


# The lists of dependencies alone, so that no other edit installs them again.
FROM ${BASE} AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; doc = tomllib.load(open('/pyproject.toml', 'rb')); project = doc['project']; \
print(*doc['build-system']['requires'], sep='\n', file=open('/build.txt', 'w')); \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['pai'], *extras['trackers'], sep='\n', file=open('/run.txt', 'w'))"


FROM ${BASE} AS package
ARG PIP_OPTIONS=""
COPY --from=requirements /build.txt /tmp/
RUN python3 -m venv /opt/trainlane && /opt/trainlane/bin/pip install ${PIP_OPTIONS} -r /tmp/build.txt
COPY . /source
RUN /opt/trainlane/bin/pip install --no-index --no-deps --no-build-isolation --root /package /source


FROM ${BASE}
ARG PIP_OPTIONS=""
RUN if ! command -v git || [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then \
      apt-get update && apt-get install --yes --no-install-recommends git ca-certificates \
      && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=requirements /run.txt /tmp/
# The public Python images ship no bytecode, and a step that is not root could not save any.
RUN python3 -m venv /opt/trainlane \
    && /opt/trainlane/bin/pip install --no-cache-dir ${PIP_OPTIONS} -r /tmp/run.txt \
    && python3 -m compileall -q -x '/(tests?|idlelib|site-packages)/' \
       "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && rm /tmp/run.txt
ENV PATH=/opt/trainlane/bin:$PATH HOME=/tmp LANG=C.UTF-8 PYTHONUNBUFFERED=1
USER 65532:65532
CMD ["trainlane", "--help"]
COPY --from=package /package/ /
