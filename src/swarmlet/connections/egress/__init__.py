"""All outbound HTTP. `service.Egress` is the entry point, and imports httpx2 on the first request."""
