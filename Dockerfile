# Any Debian image with cargo will do.
ARG BUILD_IMAGE=docker.io/library/rust:1.95.0-slim-bookworm

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates libssl-dev pkg-config tzdata zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep downloaded and compiled dependencies from one build to the next.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin pipe \
    && install --strip target/release/pipe /usr/local/bin/pipe
RUN deploy/image-root /usr/local/bin/pipe /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin PIPE_IN_CONTAINER=true
USER 65532:65532
EXPOSE 9999
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["pipe", "health"]
ENTRYPOINT ["pipe"]
