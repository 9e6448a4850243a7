# Kafka with TLS and SCRAM, into a partner's API that counts requests strictly.
# Every key is described in docs/configuration.md.
source:
  kafka:
    brokers: ["${KAFKA_BROKERS}"]  # host:port,host:port
    topics: [orders, refunds]
    group: partner-sync
    tls: true                      # or a section with ca_file, cert_file and key_file
    sasl:
      mechanism: scram-sha-512
      username: shaper
      password: ${KAFKA_PASSWORD}  # or ${file:/run/secrets/kafka-password}
limit:
  rate: 500/s
  margin: 50ms                     # allows for the delay on the way varying by this much
  max_in_flight: 200               # at least rate × latency: 500/s × 0.4 s
sink:
  http:
    url: https://api.example.com/v1/{{topic}}/{{key}}
    method: PUT
    timeout: 5s
    bearer_token: ${API_TOKEN}
    headers:
      X-Request-Id: "{{header.request-id}}"
    status:
      rejected: [404, 410]         # to the dead-letter topic, without retries
dead_letter:
  topic: partner-sync.dlq          # one for both topics
admin:
  listen: 0.0.0.0:9797             # probes and metrics are open
  token: ${SHAPER_ADMIN_TOKEN}     # for status, pause and rate
