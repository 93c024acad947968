# The agent's image. From the repository's root:
#   docker build -f examples/fleet/Dockerfile -t sprofile-agent .
FROM rust:1.90-bookworm AS build
COPY . /src
# The agent needs neither `record` nor Parquet.
RUN SPROFILE_EMBED_PRELOAD=0 cargo install --locked --path /src/sprofile-merge --root /out \
    --no-default-features --features fleet

# It has the C library and the authorities' certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/sprofile-merge /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/sprofile-merge"]
CMD ["agent", "--help"]
