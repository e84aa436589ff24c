# An image that runs `troupe serve`. UNBUILT: this file has not been run through Docker.
#
#     ./dev package && docker build -t troupe .
#     docker run -p 8000:8000 -e TROUPE_API_KEY -v "$PWD/models:/models:ro" troupe resnet=/models/resnet.onnx

FROM debian:12-slim AS unpacked
COPY build/troupe-*-linux-*.tar.gz /troupe.tar.gz
RUN mkdir /opt/troupe && tar -xzf /troupe.tar.gz -C /opt/troupe --strip-components=1

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends libssl3 && rm -rf /var/lib/apt/lists/*
COPY --from=unpacked /opt/troupe /opt/troupe
USER 65534:65534
EXPOSE 8000
# It refuses to start without a key, unless it is given --no-api-key.
ENTRYPOINT ["/opt/troupe/bin/troupe", "serve", "--listen", "0.0.0.0:8000"]
