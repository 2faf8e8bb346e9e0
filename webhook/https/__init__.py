"""The HTTPS server that the webhook and the agent answer with, which holds every client to its limits."""
