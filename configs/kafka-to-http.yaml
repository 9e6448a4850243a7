# The least that a pipeline needs: a source, a rate and a sink.
source:
  kafka:
    brokers: ["${KAFKA_BROKERS:-localhost:9092}"]
    topics: [orders]
limit:
  rate: 100/s
sink:
  http:
    url: ${SINK_URL:-http://localhost:8080/orders}
