# Builds for the platform that it runs on. For both:
#   docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/loopguard:VERSION --push .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --profile dist --locked --bin loopguard -- -C target-feature=+crt-static \
    && cp target/dist/loopguard /loopguard

FROM scratch
LABEL org.opencontainers.image.title="loopguard" \
      org.opencontainers.image.description="Finds and stops controllers that fight over ConfigMaps and Secrets" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /loopguard /loopguard
COPY LICENSE /LICENSE
# A number, so that the kubelet can check runAsNonRoot. Any other uid works too.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/loopguard"]
CMD ["serve"]
