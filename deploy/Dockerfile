# From the repository's root: docker build -f deploy/Dockerfile -t partwise .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && install -s target/release/partwise /partwise

# The base brings libc, CA certificates and time zones, and no shell.
# For `exec` and `command`, copy the binary into an image that has your programs.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /partwise /usr/local/bin/partwise
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["partwise"]
CMD ["--help"]
