# The image holds slotraft and the C libraries that it links, and nothing else: no shell.

# It needs a C compiler and make besides Rust, and the "slim" variant has no make.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked
RUN mkdir -p /image/usr/bin \
    && strip --strip-debug -o /image/usr/bin/slotraft target/release/slotraft \
    && cp --parents --dereference $(ldd /image/usr/bin/slotraft | grep -o '/[^ ]*') /image \
    && install -d -o 999 -g 999 /image/data

FROM scratch
COPY --from=build /image /
USER 999:999
WORKDIR /data
VOLUME /data
EXPOSE 6379
HEALTHCHECK --interval=5s --start-period=1m CMD ["slotraft", "health"]
ENTRYPOINT ["slotraft"]
