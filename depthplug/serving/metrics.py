"""What a server tells Prometheus. None of it is a user's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "depthplug_requests", "Requests to translate, by status", ["status"], registry=own
        )
        self.answers = Counter(
            "depthplug_answers", "Translated requests, by setting", ["setting"], registry=own
        )
        self.seconds = Histogram(
            "depthplug_answer_seconds", "Their latency", buckets=_SECONDS, registry=own
        )
        self.queue = Gauge("depthplug_queue", "Requests that are not answered yet", registry=own)
