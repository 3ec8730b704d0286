"""What a reader brings to the assistant."""

import csv
import io

from PIL import Image

from tests import drawing

PASSWORD = "a long enough password"


def picture(seed=0, size=(256, 256), kind="PNG", **style):
    Image.fromarray(drawing.texture(size[1], size[0], seed, **style)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def new_case(client, name="1", blind=False, patches=1):
    path = f"/api/cases/{client.post('/api/cases', json={'name': name, 'blind': blind}).json()['id']}"
    for seed in range(patches):
        assert client.post(f"{path}/patches?mpp=1", content=picture(seed)).status_code == 201
    return path


def guarded_routes(app):
    """Every method and path but the few that are public, so that a new route is tested without being listed."""
    public = {("GET", path) for path in ("/", "/static", "/static/style.css", "/api/openapi.json")}
    routes = {(method, route.path) for route in app.routes for method in getattr(route, "methods", None) or ["GET"]}
    routes = {route for route in routes - public if route[0] != "HEAD"} - {("POST", "/api/session")}
    assert ("GET", "/api/cases") in routes
    return sorted(routes)


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))
