"""Prometheus metrics in `metrics`, and OpenTelemetry spans in `tracing`. Each needs only its own library."""
