"""Azure's management locks. A lock covers its scope and everything below it."""

import json
import time

from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.server import Reply

LOCKS = "Microsoft.Authorization/locks"


def _contains(scope, resource_id):
    return f"{resource_id.lower()}/".startswith(f"{scope}/")


class Locks(dict):
    """The level of each lock, by (scope, name) in lower case."""

    def __init__(self):
        self.notes = {}
        self.lag_seconds = 0
        """How long a lock that was lifted over HTTP is still enforced. It may be changed meanwhile."""
        self._lifted = {}

    def blocks(self, resource_id, method):
        levels = {"DELETE": ("CanNotDelete", "ReadOnly"), "GET": ()}.get(method, ("ReadOnly",))
        since = time.monotonic() - self.lag_seconds
        enforced = {key: level for key, (level, lifted) in self._lifted.items() if lifted > since} | self
        return any(level in levels and _contains(key[0], resource_id) for key, level in enforced.items())

    def around(self, scope):
        """The locks on, above and below a scope, encoded and by ID, as a listing of that scope has them."""
        keys = [key for key in self if _contains(key[0], scope) or _contains(scope, key[0])]
        return {lock["id"]: json.dumps(lock).encode() for lock in map(self._shape, keys)}

    def change(self, request, scope, name):
        if request.method == "DELETE":
            if (scope, name) not in self:
                return Reply(204)
            self._lifted[scope, name] = (self.pop((scope, name)), time.monotonic())
            self.notes.pop((scope, name), None)
            return Reply(200)
        status = 200 if (scope, name) in self else 201
        properties = json.loads(request.body)["properties"]
        self[scope, name], self.notes[scope, name] = properties["level"], properties.get("notes")
        return json_reply(status, self._shape((scope, name)))

    def _shape(self, key):
        scope, name = key
        lock_id = f"{scope}/providers/{LOCKS}/{name}"
        properties = {"level": self[key]} | ({"notes": self.notes[key]} if key in self.notes else {})
        return {"id": lock_id, "name": name, "type": LOCKS, "properties": properties}
