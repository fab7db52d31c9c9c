"""Finds the projects that a person's login can see."""

import msgspec

from mcm_gcp import endpoints
from mcm_gcp.connection import Connection
from mcm_gcp.credentials import Identity
from mcm_gcp.errors import Call
from mcm_gcp.transport import open_api


class _Project(msgspec.Struct, rename="camel"):
    project_id: str
    state: str


class _Page(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    projects: tuple[_Project, ...] = ()
    next_page_token: str = ""


def list_projects() -> list[str]:
    """The IDs of the active projects."""
    call = Call("list the projects", "resourcemanager.projects.get", "Cloud Resource Manager")
    url = f"{endpoints.resource_manager()}/v3/projects:search"
    query = {"fields": "nextPageToken,projects(projectId,state)"}
    with open_api(Connection("", Identity())) as api:
        found = api.read_pages(call, url, _Page, query, lambda page: (page.projects, page.next_page_token))
        return sorted({each.project_id for each in found if each.state == "ACTIVE"})
