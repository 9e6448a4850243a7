# Values for the chart in this folder: see docs/kubernetes.md.
config:
  source:
    kafka:
      brokers: ["kafka:9092"]
      topics: [orders]
      group: orders-to-partner
      sasl:
        mechanism: scram-sha-512
        username: shaper
        password: ${KAFKA_PASSWORD}
  limit:
    rate: 100/s
  sink:
    http:
      url: https://api.example.com/orders/{{key}}
      bearer_token: ${file:/run/secrets/partner/token}
secretEnv:
  KAFKA_PASSWORD: {name: kafka, key: password}
secretFiles: [partner]
