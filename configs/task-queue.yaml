# Smooth a JetStream work queue: see docs/smooth-a-task-queue.md.
source:
  nats:
    url: ${NATS_URL:-nats://localhost:4222}
    stream: ${STREAM:-TASKS}
limit:
  rate: 20/s                     # what the workers behind the URL can take
  max_in_flight: 10              # and how many tasks they can run at once
sink:
  http:
    url: ${SINK_URL:-http://localhost:8080/run}
    timeout: 20s                 # the longest that a task may take
    status:
      delivered: [409]           # the workers have seen this Idempotency-Key
