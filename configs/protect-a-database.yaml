# Keep a table in step with a topic, gently: see docs/protect-a-database.md.
source:
  kafka:
    brokers: ["${KAFKA_BROKERS:-localhost:9092}"]
    topics: ["${TOPIC:-orders}"]
    group: ${TOPIC:-orders}-to-database
limit:
  rate: 500/s                    # rows; at most 8 connections by default
sink:
  sql:
    dsn: ${DATABASE_URL:-postgres://localhost/shop}
    table: orders
    columns:                     # leave out to match JSON fields to columns by name
      id: json.id
      total: json.total
      placed_at: json.placed_at
      payload: value
    key: [id]
    on_conflict: update          # the latest message of an order wins
    on_tombstone: delete
