"""Makes, reads, rotates and serves the webhook's certificates. No other package imports `cryptography`."""
