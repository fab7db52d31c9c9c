"""Azure's management locks. A lock covers its scope and everything below it."""

import json

from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.server import Reply

LOCKS = "Microsoft.Authorization/locks"


def _contains(scope, resource_id):
    return f"{resource_id.lower()}/".startswith(f"{scope}/")


class Locks(dict):
    """The level of each lock, by (scope, name) in lower case."""

    def blocks(self, resource_id, method):
        levels = {"DELETE": ("CanNotDelete", "ReadOnly"), "GET": ()}.get(method, ("ReadOnly",))
        return any(level in levels and _contains(scope, resource_id) for (scope, _), level in self.items())

    def around(self, scope):
        """The locks on, above and below a scope, encoded and by ID, as a listing of that scope has them."""
        keys = [key for key in self if _contains(key[0], scope) or _contains(scope, key[0])]
        return {lock["id"]: json.dumps(lock).encode() for lock in map(self._shape, keys)}

    def change(self, request, scope, name):
        if request.method == "DELETE":
            return Reply(200 if self.pop((scope, name), None) else 204)
        status = 200 if (scope, name) in self else 201
        self[scope, name] = json.loads(request.body)["properties"]["level"]
        return json_reply(status, self._shape((scope, name)))

    def _shape(self, key):
        scope, name = key
        lock_id = f"{scope}/providers/{LOCKS}/{name}"
        return {"id": lock_id, "name": name, "type": LOCKS, "properties": {"level": self[key]}}
