"""Prometheus metrics. Each cluster has a set of its own, so that its series are removed with it."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from prometheus_client import Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from mcm.runtime.logs import dropped_log_lines

M = TypeVar("M", bound="MetricWrapperBase | Counts")
PREFIX = "mcm_safety_"


class Counts:
    """A gauge whose series are all set at once. As a Gauge, each would take 800 bytes in each cluster."""

    def __init__(self, name: str, help: str, labels: Sequence[str], registry: None) -> None:
        self._name, self._help, self._labels = name, help, labels
        self.values: Mapping[tuple[str, ...], int] = {}

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(self._name, self._help, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(labels, value)
        yield family


class MetricSet:
    """Metrics that share some labels. Asking twice for a name returns the same metric."""

    def __init__(self, **labels: str) -> None:
        self._labels = labels
        self._metrics: dict[str, Any] = {}
        self._lock = threading.Lock()

    def gauge(self, name: str, help: str, labels: Sequence[str] = ()) -> Gauge:
        return self._metric(Gauge, name, help, labels)

    def counts(self, name: str, help: str, labels: Sequence[str]) -> Counts:
        return self._metric(Counts, name, help, labels)

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Counter:
        return self._metric(Counter, name, help, labels)

    def histogram(self, name: str, help: str, labels: Sequence[str] = ()) -> Histogram:
        return self._metric(Histogram, name, help, labels, buckets=(0.01, 0.1, 0.5, 1, 5, 15, 60, 300))

    def _metric(self, kind: type[M], name: str, help: str, labels: Sequence[str], **options: Any) -> M:
        with self._lock:
            if name not in self._metrics:
                self._metrics[name] = kind(PREFIX + name, help, labels, registry=None, **options)
            metric: M = self._metrics[name]
            return metric

    def forget(self, label: str, value: str) -> None:
        """Remove every series that has this label value."""
        with self._lock:
            metrics = list(self._metrics.values())
        for metric in metrics:
            if isinstance(metric, MetricWrapperBase) and label in metric._labelnames:
                metric.remove_by_labels({label: value})

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            metrics = list(self._metrics.values())
        for family in (family for metric in metrics for family in metric.collect()):
            family.samples = [
                sample._replace(labels=self._labels | sample.labels)
                for sample in family.samples
                if sample.name != family.name + "_created"
            ]
            yield family


class Metrics(Collector):
    """All metrics of the process."""

    def __init__(self) -> None:
        self._sets: list[MetricSet] = []
        self._lock = threading.Lock()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace=PREFIX.rstrip("_"), registry=self._registry)

    def add(self, **labels: str) -> MetricSet:
        added = MetricSet(**labels)
        with self._lock:
            self._sets.append(added)
        return added

    def remove(self, metrics: MetricSet) -> None:
        with self._lock:
            self._sets.remove(metrics)

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            sets = list(self._sets)
        merged: dict[str, Metric] = {}
        for family in (family for each in sets for family in each.collect()):
            if (first := merged.setdefault(family.name, family)) is not family:
                first.samples += family.samples
        dropped = CounterMetricFamily(
            PREFIX + "log_lines_dropped_total", "Log lines that could not be written.", dropped_log_lines()
        )
        return [*merged.values(), dropped]

    def render(self) -> bytes:
        return generate_latest(self._registry)
