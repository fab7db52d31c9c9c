"""The GCE emulator's neighbours: GKE's list of clusters, and Resource Manager's list of projects."""

from urllib.parse import unquote

from tests.support.clouds import gce_wire as wire


class Services:
    def __init__(self, cloud):
        self.clusters = []
        self.missing_zones = []
        """The zones that GKE cannot reach."""
        self.gke_enabled = True
        self.projects = {cloud.project: "ACTIVE"}
        """The state of each project that callers can see."""
        self._cloud = cloud

    def add_cluster(self, name, location="europe-west1", **fields):
        self.clusters.append({"name": name, "location": location, "status": "RUNNING", **fields})

    def handle(self, request):
        """The reply of one of these services; None for a request to anything else."""
        handler = {
            f"/v1/projects/{self._cloud.project}/locations/-/clusters": self._list_clusters,
            "/v3/projects:search": self._search_projects,
        }.get(unquote(request.path))
        if handler and self._cloud.accounts.caller(request) is None:
            return wire.reply({"error": {"code": 401, "message": "Invalid credentials."}}, 401)
        return handler and handler(request)

    def _list_clusters(self, request):
        self._cloud.calls["container.clusters.list"] += 1
        if not self.gke_enabled:
            return wire.error(403, "accessNotConfigured", "Kubernetes Engine API has not been used.")
        if not self._cloud.allows("container.clusters.list"):
            return wire.error(403, "forbidden", 'Required "container.clusters.list" permission(s).')
        return self._reply(request, clusters=self.clusters, missingZones=self.missing_zones)

    def _search_projects(self, request):
        visible = self.projects if self._cloud.allows("resourcemanager.projects.get") else {}
        ids, more = wire.page_of(request, visible, self._cloud.page_size)
        return self._reply(
            request, projects=[{"projectId": each, "state": visible[each]} for each in ids], **more
        )

    def _reply(self, request, **fields):
        """Google leaves out empty lists."""
        document = {key: value for key, value in fields.items() if value}
        return wire.reply(wire.masked(document, self._cloud.mask(request)))
