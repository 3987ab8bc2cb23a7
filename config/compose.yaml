# A broker, a publisher of a thousand confirmed messages, and a consumer that checks them.
#
#   BROKER_PASSWORD=s3cret docker compose -f config/compose.yaml run --rm consumer
services:
  broker:
    image: ${LEVERET_IMAGE:-leveret}
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?choose a password of letters and digits}
    ports:
      - 127.0.0.1:${AMQP_PORT-5672}:5672
      - 127.0.0.1:${HTTP_PORT-15672}:15672
    volumes:
      - data:/var/lib/rabbitmq

  # The load generator stands in for your applications.
  publisher:
    image: ${LEVERET_IMAGE:-leveret}
    command: leveret bench backlog-fill --name demo --messages 1000
    environment:
      LEVERET_BENCH_URL: amqp://shop:${BROKER_PASSWORD}@broker
    healthcheck:
      disable: true
    depends_on:
      broker:
        condition: service_healthy

  consumer:
    image: ${LEVERET_IMAGE:-leveret}
    command: leveret bench backlog-drain --name demo --messages 1000
    environment:
      LEVERET_BENCH_URL: amqp://shop:${BROKER_PASSWORD}@broker
    healthcheck:
      disable: true
    depends_on:
      publisher:
        condition: service_completed_successfully

volumes:
  data:
