# JetStream to HTTP, keeping each customer's orders in sequence.
source:
  nats:
    url: ${NATS_URL:-nats://localhost:4222}
    stream: ORDERS
    subjects: [orders.created]   # leave out to read the whole stream
order:
  key: json.customer             # NATS messages have no key of their own
limit:
  rate: 600/min
sink:
  http:
    # A placeholder is filled from each message, and escaped.
    url: ${SINK_URL:-http://localhost:8080}/customers/{{json.customer}}/orders
