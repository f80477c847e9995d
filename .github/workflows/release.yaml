# A tag such as v0.1.0 publishes the binaries, the image and the chart of that version.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binary:
    strategy:
      matrix:
        # The oldest runners, so that the binaries need no newer glibc than the image's.
        include:
          - {runner: ubuntu-22.04, arch: amd64}
          - {runner: ubuntu-22.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      # It about doubles the time to build, so it is not in Cargo.toml.
      CARGO_PROFILE_RELEASE_LTO: fat
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 build --release --locked --package plimsoll
      - name: Check that the tag is the version
        run: test "$(target/release/plimsoll --version)" = "plimsoll ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir archive
          cp target/release/plimsoll LICENSE archive
          ln -s plimsoll archive/kubectl-plimsoll
          tar --create --gzip --directory archive --file "plimsoll-linux-$ARCH.tar.gz" .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: plimsoll-linux-*.tar.gz

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/setup-buildx-action@v3
      - name: Name the image
        run: |
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - name: Push the image, with those binaries in place of the Dockerfile's build stage
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for arch in amd64 arm64; do
            mkdir -p "$RUNNER_TEMP/$arch/src/target/release"
            tar --extract --file "dist/plimsoll-linux-$arch.tar.gz" --directory "$RUNNER_TEMP/$arch/src/target/release"
            docker buildx build --platform "linux/$arch" --build-context "build=$RUNNER_TEMP/$arch" \
              --tag "$IMAGE:$VERSION-$arch" --push .
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Pack the chart, pointed at that image
        run: |
          yq --inplace '.image.repository = strenv(IMAGE)' charts/plimsoll/values.yaml
          helm package charts/plimsoll --version "$VERSION" --app-version "$VERSION" --destination dist
      - name: Publish
        run: |
          (cd dist && sha256sum -- *gz > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
