"""Sending finished spans over OTLP, configured by the standard `OTEL_*` variables. Imported only when export is on."""

import asyncio
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from sandboxd import __version__
from sandboxd.errors import Invalid
from sandboxd.telemetry.spans import Span

# Collectors take 4 MiB in one gRPC message by default, and a character may need four bytes.
_REQUEST_CHARACTERS = 800_000
_FIRST_TIMEOUT, _LONGEST_TIMEOUT = 30.0, 600.0  # seconds
_SCOPE = InstrumentationScope("sandboxd", __version__)


class Sender:
    """Sends spans to the collector.

    It calls the exporter itself, because the SDK's batch processor drops what fails to export.
    """

    def __init__(self, installation: str, *, content: bool) -> None:
        self._content = content
        self._timeout = _configured_timeout()
        self._exporter = _exporter(self._timeout)
        ours = {"service.version": __version__, "sandboxd.installation.id": installation}
        self._resource = Resource.create(ours)
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "sandboxd"}))

    async def send(self, spans: Sequence[Span]) -> bool:
        """Send the spans, and say whether the collector took them all.

        It uses a daemon thread, so a slow collector cannot delay an exit.
        """
        taken: Future[bool] = Future()

        def export() -> None:
            if taken.set_running_or_notify_cancel():
                try:
                    taken.set_result(all(map(self._export, self._requests(spans))))
                except Exception as error:
                    taken.set_exception(error)

        threading.Thread(target=export, name="otlp", daemon=True).start()
        return await asyncio.wrap_future(taken)

    def probe(self) -> bool:
        """Whether the collector takes a request, here one with no spans. Blocking."""
        return self._export([])

    def _export(self, request: list[ReadableSpan]) -> bool:
        began = time.monotonic()
        if self._exporter.export(request) is SpanExportResult.SUCCESS:
            return True
        # A collector that answers too late has the spans all the same, and would get them again for ever.
        if time.monotonic() - began >= 0.9 * self._timeout and self._timeout < _LONGEST_TIMEOUT:
            self._timeout = min(4 * self._timeout, _LONGEST_TIMEOUT)
            self._exporter.shutdown()
            self._exporter = _exporter(self._timeout)
        return False

    def close(self) -> None:
        """Shut the exporter down, which also cuts short the retries of a `send` in another thread."""
        self._exporter.shutdown()

    def _requests(self, spans: Sequence[Span]) -> Iterator[list[ReadableSpan]]:
        request: list[ReadableSpan] = []
        size = 0
        for span in map(self._readable, spans):
            request.append(span)
            size += len(str(span.attributes)) + len(span.status.description or "")
            if size > _REQUEST_CHARACTERS:
                yield request
                request, size = [], 0
        if request:
            yield request

    def _readable(self, span: Span) -> ReadableSpan:
        def context(span_id: str) -> SpanContext:
            return SpanContext(int(span.trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

        description = span.detail if self._content and span.detail else span.error
        return ReadableSpan(
            name=span.name,
            context=context(span.span_id),
            parent=context(span.parent_span_id) if span.parent_span_id else None,
            resource=self._resource,
            attributes=span.attributes | span.content if self._content else span.attributes,
            links=[Link(context(link)) for link in span.links],
            kind=SpanKind.CLIENT if span.kind in ("spawn", "turn", "model") else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, description) if span.error else Status(),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end or span.start),
            instrumentation_scope=_SCOPE,
        )


def _nanoseconds(at: float) -> int:
    return max(round(at * 1e6), 0) * 1000


def _configured_timeout() -> float:
    """The export timeout in seconds, as OpenTelemetry's Python exporters read these variables."""
    for name in ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"):
        with suppress(ValueError):
            if (seconds := float(os.environ.get(name, ""))) > 0:
                return min(seconds, _LONGEST_TIMEOUT)
    return _FIRST_TIMEOUT


def _exporter(timeout: float) -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    match (protocol or "http/protobuf").strip().lower():
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

            return http.OTLPSpanExporter(timeout=timeout)
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

            return grpc.OTLPSpanExporter(timeout=timeout)
    raise Invalid("config", f"OTLP protocol {protocol!r} is not supported; set it to http/protobuf or grpc")
