"""Manifest files, read as if they were a cluster."""

import base64
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mcm.errors import OUT_OF_FILES, Failure
from mcm.immutable import to_json
from mcm.kube.api import NAMESPACE_NAME, Listing, NotFound, Resource, T, decode, guess_resource
from mcm.kube.documents import MAX_BYTES, MAX_VALUES, estimate_values, parse_documents
from mcm.kube.resources import GARDENER
from mcm.kube.selectors import Selector
from mcm.runtime.descriptors import is_out_of_files

_SUFFIXES = (".yaml", ".yml", ".json")
_RELIED_ON = (
    *("Machine", "MachineClass", "Cluster", "Node", "Secret", "OrphanVM", "List"),
    *(GARDENER, "cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io", "safety.mcm.internal"),
)
"""The kinds and API groups whose misspelling would silently hide a claim or a keep."""
_Objects = list[dict[str, Any]]


class Manifests:
    def __init__(self, objects: Sequence[dict[str, Any]], namespace: str = "") -> None:
        """Objects without a namespace get `namespace`, else the one of the classes, else `default`."""
        stated = {o["metadata"].get("namespace") for o in objects if o["kind"] in ("MachineClass", "Cluster")}
        fallback = namespace or (next(iter(stated)) if len(stated) == 1 else None) or "default"
        self._kinds: dict[tuple[str, str], _Objects] = {}
        self._named: dict[tuple[str, str, str], _Objects] = {}
        for each in objects:
            metadata = each["metadata"] | {"namespace": each["metadata"].get("namespace") or fallback}
            group = each["apiVersion"].rpartition("/")[0]
            placed = each | {"metadata": metadata}
            self._kinds.setdefault((group, each["kind"]), []).append(placed)
            self._named.setdefault((group, each["kind"], metadata["name"]), []).append(placed)

    def has(self, kind: str) -> bool:
        return any(kind == other for _, other in self._kinds)

    def find(self, group: str, kind: str) -> Resource | None:
        return guess_resource(group, "v1", kind)

    def list(
        self,
        resource: Resource,
        into: type[T],
        namespace: str = "",
        *,
        labels: str = "",
        not_older_than: str = "",
    ) -> Listing[T]:
        # An object that is given twice is listed twice: either copy of a Machine may be the one that claims.
        selector = Selector.parse(labels)
        of_kind = _in_namespace(self._kinds.get((resource.group, resource.kind), []), resource, namespace)
        found = (each for each in of_kind if selector.matches(each["metadata"].get("labels", {})))
        return Listing(tuple(decode(to_json(each), into, resource) for each in found), "")

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        found = _in_namespace(self._named.get((resource.group, resource.kind, name), []), resource, namespace)
        if not found:
            raise NotFound(resource.describe(name, namespace), "is not in the input")
        if any(each.get(part) != found[0].get(part) for each in found for part in ("spec", "data")):
            raise Failure(
                resource.describe(name, namespace), "is in the input twice, differently; remove one"
            )
        return decode(to_json(found[0]), into, resource)


def _in_namespace(objects: _Objects, resource: Resource, namespace: str) -> _Objects:
    if not namespace or not resource.namespaced:
        return objects
    return [each for each in objects if each["metadata"]["namespace"] == namespace]


def load_manifests(paths: Sequence[str], namespace: str = "") -> Manifests:
    objects: _Objects = []
    budget, values = MAX_BYTES, 0
    for name in dict.fromkeys(file for path in paths for file in _files(path)):
        data = _read(name, budget + 1)
        label = "standard input" if name == "-" else name
        budget -= len(data)
        if budget < 0:
            raise Failure(
                label, f"takes the input past {MAX_BYTES >> 20} MiB; export only the kinds that mcm reads"
            )
        values += estimate_values(data)
        if values > MAX_VALUES:
            raise Failure(label, "gives the input too many values; export only the kinds that mcm reads")
        for number, document in enumerate(parse_documents(data, label), 1):
            objects += _objects(document, f"{label}, document {number}", strict=name in paths)
    return Manifests(objects, namespace)


def _files(path: str) -> list[str]:
    folder = Path(path)
    if path == "-" or not folder.is_dir():
        return [path]
    found = [
        str(each)
        for each in sorted(folder.rglob("*"))
        if each.suffix.lower() in _SUFFIXES
        and not each.is_dir()
        and not any(part.startswith(".") for part in each.relative_to(folder).parts)
    ]
    if not found:
        raise Failure(path, "holds no .yaml, .yml or .json file; name the folder with the manifests")
    return found


def _read(name: str, most: int) -> bytes:
    if name == "-":
        return sys.stdin.buffer.read(most)
    try:
        with open(name, "rb") as file:
            return file.read(most)
    except OSError as error:
        if is_out_of_files(error):
            raise Failure(name, f"cannot be read: {OUT_OF_FILES}") from None
        raise Failure(name, f"cannot be read ({error.strerror}); correct the path") from None


def _objects(document: Any, place: str, *, strict: bool) -> Iterator[dict[str, Any]]:
    """Yield a document's objects. Unless `strict`, skip one that is no manifest, such as values.yaml."""
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, place, strict=strict)
        return
    if not isinstance(document, dict) or not document.keys() & {"kind", "metadata", "items"}:
        if strict and document:
            raise Failure(place, "is not a Kubernetes object; export it with `kubectl get -o yaml`")
        return
    kind, version = document.get("kind"), document.get("apiVersion")
    if not isinstance(kind, str) or not isinstance(version, str):
        raise Failure(place, "has no kind or no apiVersion, as if cut short; export it again")
    group = version.rpartition("/")[0]
    _refuse_misspelling(kind, place)
    _refuse_misspelling(group, place)
    if kind.endswith("List") and isinstance(document.get("items", 0), list | None):
        if isinstance(document.get("metadata"), dict) and document["metadata"].get("continue"):
            raise Failure(place, "is only one page of a list; export it with `kubectl get -o yaml`")
        # The API's own lists state the kind once, at the top.
        shared = {"apiVersion": version, "kind": kind.removesuffix("List")} if kind != "List" else {}
        for item in document["items"] or ():
            yield from _objects(shared | item if isinstance(item, dict) else item, place, strict=True)
        return
    read = group in ("", GARDENER, "safety.mcm.internal") or group.endswith("cluster.x-k8s.io")
    metadata = document.get("metadata")
    if isinstance(metadata, dict) and metadata.get("name") not in (None, ""):
        if read:
            yield _normalise(document, place)
    elif read and kind.endswith(("Machine", "MachineClass", "Cluster", "Node", "Secret")):
        raise Failure(place, f"is a {kind} without metadata.name; add it")


def _refuse_misspelling(name: str, place: str) -> None:
    if name not in _RELIED_ON:
        loose = unicodedata.normalize("NFKC", name).casefold().strip(" .,;")
        if meant := next((each for each in _RELIED_ON if each.casefold() == loose), None):
            raise Failure(place, f"{name!r} is not a known kind or API group; write {meant}")


def _normalise(original: dict[str, Any], place: str) -> dict[str, Any]:
    document: dict[str, Any] = _without_nulls(original)
    metadata = document["metadata"]
    for key in metadata.keys() & {"name", "namespace", "uid", "resourceVersion"}:
        metadata[key] = _as_text(metadata[key])
    if (namespace := metadata.get("namespace")) and not NAMESPACE_NAME.fullmatch(namespace):
        raise Failure(place, f"{namespace!r} is not a namespace; use lower-case letters, digits and dashes")
    if document["kind"] == "Cluster" and not all(map(NAMESPACE_NAME.fullmatch, metadata["name"].split("."))):
        raise Failure(place, f"{metadata['name']!r} is not a name; use lower-case letters, digits and dashes")
    for holder, key in ((metadata, "labels"), (metadata, "annotations"), (document, "stringData")):
        if not isinstance(holder.get(key, {}), dict):
            raise Failure(
                place, f"{key} of {document['kind']} {metadata['name']} is not a mapping; correct it"
            )
        holder[key] = {name: _as_text(value) for name, value in holder.get(key, {}).items()}
    plain = document.pop("stringData")
    if document["kind"] == "Secret" and isinstance(data := document.get("data", {}), dict):
        # `base64` wraps its output, and the API server accepts that.
        document["data"] = {key: "".join(_as_text(value).split()) for key, value in data.items()} | {
            key: base64.b64encode(value.encode(errors="replace")).decode() for key, value in plain.items()
        }
    try:
        to_json(document)
    except (UnicodeError, OverflowError):
        raise Failure(place, "holds a value that Kubernetes could not store; export it again") from None
    return document


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _without_nulls(value: Any, key: str = "") -> Any:
    """Drop nulls, as the API server does. A tag or label without a value becomes an empty string."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    if key in ("tags", "labels", "annotations"):
        return {name: "" if item is None else _as_text(item) for name, item in value.items()}
    return {name: _without_nulls(item, name) for name, item in value.items() if item is not None}
