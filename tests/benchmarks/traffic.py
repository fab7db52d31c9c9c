"""What an API server has been asked and has sent, as its own metrics count it."""

from collections import Counter
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

_REQUESTS = "apiserver_request_total"
_SIZES = ("apiserver_response_sizes_sum", "apiserver_watch_events_sizes_sum")


@dataclass(frozen=True)
class Traffic:
    """Each count is by resource, such as "nodes" or "nodes/status". Refused requests count too."""

    lists: Counter
    writes: Counter
    bytes: Counter
    """Of the replies to reads, and of watch events. The server does not measure its replies to writes."""

    @classmethod
    def parse(cls, metrics):
        lines = (line for line in metrics.splitlines() if line.startswith((_REQUESTS, *_SIZES)))
        traffic = cls(Counter(), Counter(), Counter())
        for family in text_string_to_metric_families("\n".join(lines)):
            for name, labels, value, *_ in family.samples:
                resource = "/".join(filter(None, (labels["resource"], labels.get("subresource"))))
                if resource.endswith("/metrics") or (name != _REQUESTS and labels.get("verb") == "WATCH"):
                    continue  # the benchmark's own reading, or bytes that are counted as events
                if name != _REQUESTS:
                    traffic.bytes[resource] += int(value)
                elif labels["verb"] == "LIST":
                    traffic.lists[resource] += int(value)
                elif labels["verb"] not in ("GET", "WATCH"):
                    traffic.writes[resource] += int(value)
        return traffic

    def __sub__(self, earlier):
        return Traffic(self.lists - earlier.lists, self.writes - earlier.writes, self.bytes - earlier.bytes)

    def writes_but_leases(self):
        return Counter({name: count for name, count in self.writes.items() if name != "leases"})
