"""A trace as text: one bar for each span, on a shared time axis."""

from collections.abc import Iterator

from sandboxd.cli.output import views
from sandboxd.cli.output.answers import Span, Trace
from sandboxd.cli.output.terminal import line, paint

_FACTS_WIDTH = 36


def waterfall_lines(trace: Trace, columns: int) -> Iterator[str]:
    """`trace` is the answer of `GET /threads/{id}/trace`, whose spans come parents first."""
    spans, total = trace["spans"], trace["duration"]
    labels = [_label(span) for span in spans]
    left = min(max(map(len, labels), default=0), max(columns - _FACTS_WIDTH - 20, 30))
    width = min(max(columns - left - _FACTS_WIDTH, 10), 60)
    cost = views.cost(trace["cost_usd"])
    yield paint(f"trace {trace['trace_id']}  {len(spans)} spans  {_duration(total)}  {cost}", "bold")
    for span, label in zip(spans, labels, strict=True):
        first = min(int(span["offset"] / (total or 1) * width), width - 1)
        length = min(max(round(span["duration"] / (total or 1) * width), 1), width - first)
        style = "red" if span["error"] else "cyan" if span["running"] else "green" if span["kind"] == "turn" else None
        bar = " " * first + paint(("░" if span["running"] else "█") * length, style) + " " * (width - first - length)
        name = label if len(label) <= left else label[: left - 1] + "…"
        yield f"{name:{left}} │{bar}│ {_facts(span)}".rstrip()
    if trace["omitted"]:
        yield f"{trace['omitted']} earlier model and tool calls are left out; --limit shows more"
    if trace["url"]:
        yield line(trace["url"])


def _label(span: Span) -> str:
    title = f" · {line(span['title'], 30)}" if span["kind"] == "spawn" and span["title"] else ""
    return f"{'  ' * span['depth']}{line(span['name'])}{title}"


def _facts(span: Span) -> str:
    facts = [f"{_duration(span['duration']):>7}"]
    if span["cost_usd"]:
        facts.append(views.cost(span["cost_usd"]))
    if span["error"]:
        facts.append(paint(line(span["error"]), "red"))
    elif span["running"]:
        facts.append("running")
    elif span["kind"] == "model":
        used = (views.tokens(span["attributes"][f"gen_ai.usage.{way}_tokens"]) for way in ("input", "output"))
        facts.append("→".join(used))
    elif span["attributes"].get("sandboxd.turn.status") == "stopped":
        facts.append("stopped")
    return "  ".join(facts)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
