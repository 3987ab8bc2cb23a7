# From the repository's root: docker build -f docker/Dockerfile -t leveret .

ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=busybox:1.37-musl

FROM ${BUILDER_IMAGE} AS build
ARG PROFILE=release
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY tests tests
COPY crates crates
# Naming the target keeps static linking away from build scripts and macros, which cannot have it.
RUN RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo install --locked --path crates/server --profile "$PROFILE" --target "$(rustc --print host-tuple)" \
        --root /built --target-dir /tmp/target \
    && rm -r /tmp/target

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Leveret" \
      org.opencontainers.image.description="An AMQP 0-9-1 message broker that takes RabbitMQ's place" \
      org.opencontainers.image.licenses="MIT"

# The user, the folders and the commands are where files written for RabbitMQ's image expect them.
# Anyone may write to the volume, so that any --user can.
RUN echo 'rabbitmq:x:999:999::/var/lib/rabbitmq:/bin/sh' >>/etc/passwd \
    && echo 'rabbitmq:x:999:' >>/etc/group \
    && mkdir -p /etc/rabbitmq/conf.d /var/lib/rabbitmq/mnesia /var/log/rabbitmq /opt/rabbitmq/sbin \
    && chown -R rabbitmq:rabbitmq /etc/rabbitmq /var/lib/rabbitmq \
    && chmod 1777 /var/lib/rabbitmq /var/lib/rabbitmq/mnesia /var/log/rabbitmq \
    && for tool in ctl -diagnostics -plugins -queues -streams -upgrade; do \
        ln -s /usr/local/bin/leveret "/opt/rabbitmq/sbin/rabbitmq$tool"; \
    done
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/bin/leveret /usr/local/bin/
COPY LICENSE /usr/share/doc/leveret/
COPY docker/docker-entrypoint.sh /usr/local/bin/
COPY docker/rabbitmq-server /opt/rabbitmq/sbin/

# Volumes get mounted at /var/lib/rabbitmq or at its `mnesia`, and this folder is inside both.
# It is set here, not by the entry point, so that `docker exec` and the health check find the same broker.
ENV LEVERET_DATA_DIR=/var/lib/rabbitmq/mnesia/leveret \
    PATH=/opt/rabbitmq/sbin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
VOLUME /var/lib/rabbitmq
EXPOSE 5671 5672 15671 15672 15692
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["rabbitmq-diagnostics", "-q", "check_running"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["rabbitmq-server"]
