"""Flask answers every route but `POST /mutate`. It runs on threads, off the event loop."""

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry
from werkzeug.exceptions import HTTPException

from webhook.budget import REVIEW_BYTES
from webhook.kube.review import NotAReviewError
from webhook.process.health import health_app, plain_text
from webhook.process.timeshare import TimeShare
from webhook.server.admission import validate
from webhook.server.runtime import Runtime

_BURST_SECONDS = 1


def create_routes(runtime: Runtime, registry: CollectorRegistry) -> Flask:
    """Returns the health routes that both processes have, with the webhook's own added."""
    app = health_app(runtime.supervisor, runtime.unready, registry)
    app.config["MAX_CONTENT_LENGTH"] = REVIEW_BYTES
    app.url_map.merge_slashes = False  # The API server follows redirects, so we never send one.
    time = TimeShare(_BURST_SECONDS)

    @app.post("/validate")
    def validate_policy() -> Response:
        settings = runtime.settings
        try:
            policy = runtime.policy.current if runtime.policy.data else None
            reply = validate(request.get_data(), settings.namespace, settings.policy_configmap, policy, time)
        except NotAReviewError as error:
            return plain_text(str(error), 400)
        return Response(reply, mimetype="application/json")

    @app.route("/mutate", methods=["GET", "PUT", "PATCH", "DELETE", "OPTIONS"])
    def mutate() -> Response:
        response = plain_text("POST an AdmissionReview here", 405)
        response.allow.add("POST")
        return response

    @app.errorhandler(HTTPException)
    def error(error: HTTPException) -> Response:
        return plain_text(
            f"{error.name}; the routes are POST /mutate, /validate and GET /healthz, /readyz, /metrics",
            error.code or 500,
        )

    return app
