# A durable, shaped queue with no broker to install. While this runs, add work
# with "shaper publish", or with any NATS client on 127.0.0.1:4222.
source:
  nats:
    embedded: true               # keeps its data in shaper-data, beside this file
    subjects: [tasks]
limit:
  rate: 10/s
sink:
  http:
    url: ${SINK_URL:-http://localhost:8080/tasks}
