"""Buckets on loopback: a small GCS emulator, and outages for it and for moto's S3."""

import itertools
import json
import logging
import math
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.parse import unquote, urlencode

from werkzeug import Request, Response
from werkzeug.serving import make_server


class Outage:
    def __init__(self):
        self.end()

    def begin(self, pattern, times=math.inf, status=503):
        """Refuses the requests whose method and address, as in "PUT /a/b?c", match `pattern`."""
        self.pattern, self.times, self.status, self.refused = pattern, times, status, 0

    def end(self):
        self.begin("", times=0)

    def refuses(self, request):
        line = f"{request.method} {unquote(request.full_path)}"
        refuses = self.refused < self.times and bool(re.search(self.pattern, line))
        self.refused += refuses
        return refuses


OUTAGE = Outage()


@contextmanager
def served(application):
    """Yields the address of a WSGI application, behind `OUTAGE`."""

    def guarded(environ, start_response):
        if OUTAGE.refuses(request := Request(environ)):
            request.get_data()
            return Response(status=OUTAGE.status)(environ, start_response)
        return application(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, guarded, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


class GcsEmulator:
    """The part of GCS's JSON API that pyarrow uses. Every bucket exists, and has no folders."""

    def __init__(self):
        self.objects, self.uploads, self.numbers = {}, {}, itertools.count(1)

    def __call__(self, environ, start_response):
        request = Request(environ)
        bucket, objects, name = re.search(r"/b/([^/]+)(/o)?/?(.*)", request.path).groups()
        if request.path.startswith("/upload/"):
            response = self.upload(request, bucket)
        elif name:
            response = self.object(request, bucket, name)
        else:
            response = self.listing(request, bucket) if objects else _json({"name": bucket})
        return response(environ, start_response)

    def object(self, request, bucket, name):
        if (bucket, name) not in self.objects:
            return _json({"error": {"code": 404, "message": "No such object"}}, 404)
        metadata, content = self.objects[bucket, name]
        if request.method == "DELETE":
            del self.objects[bucket, name]
            return Response(status=204)
        if request.args.get("alt") != "media":
            return _json(metadata)
        response = Response(content, headers={"x-goog-generation": metadata["generation"]})
        return response.make_conditional(request, True, len(content))

    def listing(self, request, bucket):
        prefix, items, prefixes = request.args.get("prefix", ""), [], set()
        for (own_bucket, name), (metadata, _) in sorted(self.objects.copy().items()):
            if own_bucket == bucket and name.startswith(prefix):
                folder, slash, rest = name.removeprefix(prefix).partition("/")
                if slash and request.args.get("delimiter"):
                    prefixes.add(f"{prefix}{folder}/")
                    if rest or request.args.get("includeTrailingDelimiter") != "true":
                        continue
                items.append(metadata)
        return _json({"items": items, "prefixes": sorted(prefixes)})

    def upload(self, request, bucket):
        if request.method == "POST":
            name = request.args.get("name") or json.loads(request.get_data())["name"]
            self.uploads[number := next(self.numbers)] = name, bytearray()
            # The file's name is in the address so that an outage can pick it.
            query = urlencode({"upload_id": number, "file": name})
            return Response(headers={"Location": f"{request.base_url}?{query}"})
        name, content = self.uploads[number := int(request.args["upload_id"])]
        span, total = request.headers["Content-Range"].removeprefix("bytes ").split("/")
        if span != "*":
            content[int(span.partition("-")[0]) :] = request.get_data()
        if total != str(len(content)):
            return Response(None, 308, {"Range": f"bytes=0-{len(content) - 1}"} if content else {})
        metadata = {"bucket": bucket, "name": name, "size": total, "generation": str(number)}
        metadata["updated"] = datetime.now(UTC).isoformat()
        self.objects[bucket, name] = metadata, bytes(content)
        return _json(metadata)


def _json(content, status=200):
    return Response(json.dumps(content), status, mimetype="application/json")
