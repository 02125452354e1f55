# From the repository's root, either of:
#
#   deploy/image build                                     takes a binary made here, and pulls nothing
#   docker build -f deploy/Dockerfile -t partwise .        compiles in a container
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && deploy/image files --binary target/release/partwise /files

# `deploy/image build` puts a folder of its own in this stage's place.
FROM scratch AS files
COPY --from=build /files /

# The binary with its C library, certificates and time zones. There is no shell.
FROM scratch
COPY --from=files / /
# Without a locale, Java 17 would turn all text beyond ASCII into question marks.
ENV PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["partwise"]
CMD ["--help"]
