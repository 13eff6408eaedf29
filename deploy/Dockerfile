# From the repository's root:
#   docker build -f deploy/Dockerfile -t qa-node .
#   docker build -f deploy/Dockerfile -t qa-node:cuda --build-arg TORCH=cuda .    (run it with --gpus all)
FROM python:3.11-slim AS build
ARG TORCH=cpu
RUN python -m venv /opt/qa-node
ENV PATH=/opt/qa-node/bin:$PATH
# The default build of PyTorch brings its own CUDA libraries; the CPU build is several GB smaller.
RUN if [ "$TORCH" = cpu ]; then \
        pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu "torch==2.13.*"; \
    fi
COPY . /source
RUN pip install --no-cache-dir "/source[research]"

FROM python:3.11-slim
COPY --from=build /opt/qa-node /opt/qa-node
RUN useradd --uid 10001 --create-home qa-node && install -d -o qa-node -m 700 /data
USER 10001
# With XDG_CONFIG_HOME, the key for the studies' ids is kept on the volume.
ENV PATH=/opt/qa-node/bin:$PATH QA_NODE_DATA=/data QA_NODE_HTTP_PORT=8080 XDG_CONFIG_HOME=/data/config
VOLUME /data
EXPOSE 11112
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/health', timeout=5)"]
ENTRYPOINT ["qa-node"]
CMD ["serve"]
