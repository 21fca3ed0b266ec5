"""A small OTLP receiver, over HTTP and gRPC, that a test can take down."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Collector:
    """`spans` is all that it has taken. While `down`, it answers 503 and counts `refused`.

    It answers `delay` seconds after it has taken a request.
    """

    def __init__(self):
        self.spans, self.headers, self.down, self.refused = [], {}, False, 0
        self._grpc, self.delay = None, 0
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.headers, down = self.headers, collector.down
                if down:
                    collector.refused += 1
                else:
                    collector.Export(otlp.ExportTraceServiceRequest.FromString(body))
                self.send_response(503 if down else 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()

    def serve_grpc(self):
        import grpc
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

        self._grpc = grpc.server(ThreadPoolExecutor(1))
        add_TraceServiceServicer_to_server(self, self._grpc)
        port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        return f"http://127.0.0.1:{port}"

    def Export(self, request, context=None):
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_span_id=span.parent_span_id.hex() or None,
                attributes=_plain(span.attributes),
                resource=_plain(batch.resource.attributes),
                links=[link.span_id.hex() for link in span.links],
                error=span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
            )
            for batch in request.resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]
        time.sleep(self.delay)
        return otlp.ExportTraceServiceResponse()

    def trace(self, trace_id):
        return {span.span_id: span for span in self.spans if span.trace_id == trace_id}

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self._http.shutdown()
        self._http.server_close()
        if self._grpc:
            self._grpc.stop(0).wait()


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector
