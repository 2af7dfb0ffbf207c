"""The page's routes, and the checks that every request passes first."""

import ipaddress
import mimetypes
import secrets
import socket
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, request, send_from_directory
from werkzeug.exceptions import HTTPException

from al_lightning.labels.ledger import Reply
from al_lightning.labels.records import ANSWER, CORRECTION, WITHDRAWAL
from al_lightning.labels.store import LabelStoreError
from al_lightning.web.labeling import SOURCE, Labeling
from al_lightning.web.leases import VIEWS, Visit
from al_lightning.web.views import LISTS, Json

MAX_REQUEST_BYTES = 1_000_000
_STATIC = Path(__file__).parent / "static"
_SIDES = {"large": 1280, "small": 320}
_LONGEST_NAME = 60
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(labeling: Labeling, token: str, host: str) -> Flask:
    """Every route lies below ``/TOKEN/``, so the page's own links are relative and hold none."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say otherwise
    root = f"/{token}"

    @app.before_request
    def check() -> None:
        if not _is_own_host(request.host, host):
            abort(403, f"This page is not served as {request.host!r:.80}. Use the printed link.")
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != request.host:
            abort(403, "Requests from other sites are refused.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "This link is incomplete or out of date. Use the one that the run printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(LabelStoreError)
    @app.errorhandler(ValueError)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        return Response(
            str(error), 400 if isinstance(error, ValueError) else 503, mimetype="text/plain"
        )

    @app.get(f"{root}/")
    @app.get(f"{root}/static/<name>")
    def static_file(name: str = "index.html") -> Response:
        return send_from_directory(_STATIC, name)

    @app.post(f"{root}/sync")
    def sync() -> Response:
        body = request.get_json()
        visit = Visit(
            _field(body, "session", str),
            _field(body, "previous", str | None),
            _annotator(body),
            _choice(body, "view", VIEWS),
            _texts(body, "holding"),
        )
        return jsonify(labeling.sync(visit, list(map(_reply, _field(body, "replies", list)))))

    @app.post(f"{root}/classes")
    def change_classes() -> Response:
        body = request.get_json()
        action, names = _choice(body, "action", ("add", "rename", "merge")), _texts(body, "names")
        if not 1 <= len(names) <= 1000 or (action != "add" and len(names) != 2):
            raise ValueError("Add 1 to 1,000 classes at once. Rename and merge take two names.")
        return jsonify(labeling.change_classes(action, names))

    @app.get(f"{root}/progress")
    def progress() -> Response:
        return jsonify(labeling.progress())

    @app.get(f"{root}/examples")
    def examples() -> Response:
        query = request.args
        return jsonify(
            labeling.listing(
                _choice(query, "list", LISTS),
                search=query.get("search", "")[:200],
                label=query.get("label", ""),
                offset=max(query.get("offset", 0, type=int), 0),
            )
        )

    @app.get(f"{root}/image")
    def image() -> Response:
        side = _SIDES[_choice(request.args, "size", _SIDES)]
        picture = labeling.picture(_field(request.args, "id", str), side)
        if picture is None:
            abort(404, "This example has no picture that can be read.")
        headers = {"Cache-Control": "private, max-age=600"}
        return Response(picture[0], mimetype=picture[1], headers=headers)

    return app


def _is_own_host(header: str, host: str) -> bool:
    """Another site can point a name of its own at this machine, but not a bare address."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        own = socket.gethostname().lower()
        is_named = name in ("localhost", host.lower(), own, f"{own}.local")
        return is_named or ipaddress.ip_address(name).is_loopback or not _is_loopback(host)
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _reply(body: Any) -> tuple[Reply, int | None]:
    """With the number of data changes that its page knew of."""
    seconds = _field(body, "duration", int | float | None)
    if "value" not in body or not 0 < len(key := _field(body, "key", str)) <= 64:
        raise ValueError("A reply needs a `value`, and a `key` of 1 to 64 characters.")
    return Reply(
        _field(body, "id", str),
        body["value"],
        SOURCE,
        _choice(body, "kind", (ANSWER, CORRECTION, WITHDRAWAL)),
        _annotator(body),
        seconds if seconds is not None and 0 <= seconds < 86_400 else None,
        key,
    ), _field(body, "data_changes", int | None)


def _annotator(body: Json) -> str | None:
    name = " ".join((_field(body, "annotator", str | None) or "").split())
    return name.encode(errors="replace").decode()[:_LONGEST_NAME] or None


def _field(body: Any, name: str, kind: Any) -> Any:
    if not isinstance(body, dict) or not isinstance(value := body.get(name), kind):
        raise ValueError(f"The request's `{name}` is missing or of the wrong type.")
    return value


def _texts(body: Any, name: str) -> list[str]:
    return [_field({name: each}, name, str) for each in _field(body, name, list)]


def _choice(body: Any, name: str, options: Collection[str]) -> str:
    if (value := _field(body, name, str)) not in options:
        raise ValueError(f"The request's `{name}` must be one of {list(options)}.")
    return value
