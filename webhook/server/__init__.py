"""The webhook's HTTPS server: gunicorn, a fast path for reviews, and Flask for the rest."""
