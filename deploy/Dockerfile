# From the top of the checkout: docker build -f deploy/Dockerfile -t sandtrail:0.1.0 .
FROM debian:bookworm-slim AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3-venv \
        gcc clang libc6-dev libbpf-dev libelf-dev zlib1g-dev
COPY . /src
RUN python3 -m venv /opt/sandtrail \
    && /opt/sandtrail/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src
# Its test command cannot run in a build, so its status says nothing about the download.
RUN /opt/sandtrail/bin/sandtrail setup; /opt/sandtrail/lib/sandtrail-gvisor/runsc --version
RUN /opt/sandtrail/bin/python /src/deploy/kubernetes/pack_runtime.py /opt/sandtrail-node

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-pip git libbpf1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/sandtrail sandtrail \
    && install -d -m 0700 -o sandtrail -g sandtrail /var/lib/sandtrail
COPY --from=build /opt/sandtrail /opt/sandtrail
# What the DaemonSet puts on each node.
COPY --from=build /opt/sandtrail-node /opt/sandtrail-node
COPY deploy/kubernetes/install-runtime /usr/local/bin/
ENV PATH=/opt/sandtrail/bin:$PATH SANDTRAIL_HOME=/var/lib/sandtrail
USER 10001:10001
VOLUME /var/lib/sandtrail
ENTRYPOINT ["sandtrail"]
CMD ["serve"]
