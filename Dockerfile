ARG GO_IMAGE=golang:1.26

# Go cross-compiles, so an image for another platform needs no emulator.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETOS TARGETARCH VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -tags grpcnotrace -ldflags "-s -w -X main.release=$VERSION" -o /image/usr/local/bin/shaper ./cmd/shaper
RUN mkdir -p /image/etc/ssl/certs /home/shaper/data && mkdir -m 1777 /image/tmp && \
    cp /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/

FROM scratch
COPY --from=build /image /
# A new volume takes its owner from this folder, so the embedded broker can write to it.
COPY --from=build --chown=65532:65532 /home/shaper /
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
ENV PATH=/usr/local/bin SHAPER_CONFIG=/etc/shaper/shaper.yaml
EXPOSE 9797
ENTRYPOINT ["/usr/local/bin/shaper"]
CMD ["run"]
