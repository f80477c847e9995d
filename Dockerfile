FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package plimsoll

# glibc and CA certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/plimsoll /usr/local/bin/plimsoll
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/plimsoll"]
