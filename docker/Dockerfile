# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t srrl .
#   docker build -f docker/Dockerfile --target cuda -t srrl:cuda .

FROM python:3.15-slim-trixie AS build-cpu
COPY . /source
RUN python -m venv /opt/srrl && /opt/srrl/bin/python /source/scripts/install_packages.py

# The torch wheel installs the CUDA libraries, so no CUDA base image is required.
FROM build-cpu AS build-cuda
RUN /opt/srrl/bin/python /source/scripts/install_packages.py --extra train

FROM build-cpu AS build-viewer
COPY --from=node:26-trixie-slim /usr/local /opt/node
RUN apt-get update && apt-get install --yes --no-install-recommends libatomic1 libstdc++6
RUN PATH=/opt/node/bin:$PATH SRRL_VIEWER=/opt/viewer /opt/srrl/bin/srrl install-viewer

FROM python:3.15-slim-trixie AS base
# The PDF report needs this font for Chinese, Japanese and Korean names.
RUN apt-get update && apt-get install --yes --no-install-recommends fonts-wqy-microhei \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home srrl
COPY --from=build-viewer /opt/viewer /opt/viewer
COPY docker/health.py /opt/health.py
ENV PATH=/opt/srrl/bin:$PATH SRRL_VIEWER=/opt/viewer
USER 10001
WORKDIR /home/srrl
VOLUME /home/srrl
# 11112 is for --dicom-port, which is off by default.
EXPOSE 8000 11112
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["python", "/opt/health.py", "8000"]

FROM base AS cuda
COPY --from=build-cuda /opt/srrl /opt/srrl
ENTRYPOINT ["srrl", "serve", "--host", "0.0.0.0", "--device", "cuda"]

FROM base AS cpu
COPY --from=build-cpu /opt/srrl /opt/srrl
ENTRYPOINT ["srrl", "serve", "--host", "0.0.0.0"]
