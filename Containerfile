# SPDX-License-Identifier: MIT
# Two images, which examples/kubernetes uses. With docker, add "-f Containerfile".
#
#	podman build -t netpath .                       the command, for the agent and the stores
#	podman build -t netpath-vllm --target vllm .    vLLM with the connector, and a router
#
# Either base may be any Debian or Ubuntu. netpath is compiled on the base that it will run on,
# since the two differ in their C library.
ARG BASE_IMAGE=debian:13-slim
ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0

FROM $VLLM_IMAGE AS build-wheel
USER root
WORKDIR /src
COPY . .
RUN selftests/vm/install-packages make && make deps
RUN python3 -m venv /tmp/venv && /tmp/venv/bin/pip wheel --no-deps --wheel-dir /out . && \
    python3 -m zipfile --extract /out/*.whl /tmp/wheel && \
    netpath/packaging/runtime-packages /tmp/wheel >/out/packages

FROM $VLLM_IMAGE AS vllm
USER root
COPY --from=build-wheel /out /tmp/netpath
RUN apt-get update && xargs -a /tmp/netpath/packages apt-get install -y --no-install-recommends && \
    python3 -m pip install --no-cache-dir /tmp/netpath/*.whl && \
    apt-get clean && rm -r /tmp/netpath /var/lib/apt/lists/* && \
    useradd --uid 4000 --user-group --create-home netpath
COPY examples/vllm/router.py /usr/local/share/netpath/
USER 4000:4000
WORKDIR /home/netpath

FROM $BASE_IMAGE AS build-command
WORKDIR /src
COPY . .
RUN selftests/vm/install-packages make && make deps
RUN make -j"$(nproc)" build/netpath && install -D -s -t /out build/netpath && \
    netpath/packaging/runtime-packages /out >/tmp/packages

FROM $BASE_IMAGE AS netpath
COPY --from=build-command /tmp/packages /tmp/
RUN apt-get update && xargs -a /tmp/packages apt-get install -y --no-install-recommends && \
    apt-get clean && rm -r /tmp/packages /var/lib/apt/lists/* && \
    useradd --uid 4000 --user-group --create-home --home-dir /var/lib/netpath netpath
COPY --from=build-command /out/netpath /usr/local/bin/
COPY LICENSE LICENSE.GPL-2.0 /usr/local/share/doc/netpath/
USER 4000:4000
ENTRYPOINT ["netpath"]
CMD ["--help"]
