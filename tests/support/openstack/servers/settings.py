"""Writes each service's configuration file."""

import sqlite3
import sys
from pathlib import Path

HOST, REGION = "127.0.0.1", "RegionOne"
SERVICES = {  # name: (catalog type, path)
    "keystone": ("identity", "/v3"),
    "placement": ("placement", ""),
    "glance": ("image", ""),
    "neutron": ("network", ""),
    "cinder": ("block-storage", "/v3"),
    "nova": ("compute", "/v2.1"),
}
ETC = Path(sys.prefix, "etc")


def database(state, name):
    path = state / f"{name}.db"
    db = sqlite3.connect(path)
    db.execute("PRAGMA journal_mode=WAL")
    db.close()
    return {"connection": f"sqlite:///{path}?timeout=60", "sqlite_synchronous": False}


def configure(state, ports, password, page_size):
    url = {name: f"http://{HOST}:{port}" for name, port in ports.items()}
    login = {
        "auth_type": "password",
        "auth_url": url["keystone"] + "/v3",
        "username": "admin",
        "password": password,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
        "region_name": REGION,
    }
    service_user = {**login, "send_service_user_token": True}
    own = {
        "keystone": {
            "fernet_tokens": {"key_repository": state / "fernet"},
            "fernet_receipts": {"key_repository": state / "fernet"},
            "credential": {"key_repository": state / "fernet"},
            "identity": {"password_hash_rounds": 4},
            "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        },
        "placement": {"placement_database": {**database(state, "placement"), "sync_on_startup": True}},
        "glance": {
            "DEFAULT": {"enabled_backends": "file:file", "enabled_import_methods": "[]"},
            "glance_store": {"default_backend": "file"},
            "file": {"filesystem_store_datadir": state / "images"},
            "os_glance_staging_store": {"filesystem_store_datadir": state / "staging"},
            "os_glance_tasks_store": {"filesystem_store_datadir": state / "tasks"},
            "paste_deploy": {"flavor": "keystone", "config_file": ETC / "glance/glance-api-paste.ini"},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "dhcp_agent_notification": False,
                "api_paste_config": ETC / "neutron/api-paste.ini",
                "pagination_max_limit": page_size,
                "notify_nova_on_port_status_changes": False,
                "rpc_workers": 0,
            },
            "ml2": {
                "type_drivers": "local",
                "tenant_network_types": "local",
                "project_network_types": "local",
                "mechanism_drivers": "logger",
                "extension_drivers": "port_security",
            },
            "quotas": {"quota_port": -1, "quota_driver": "neutron.db.quota.driver_null.DbQuotaDriverNull"},
            "nova": login,
            "placement": login,
        },
        "cinder": {
            "DEFAULT": {
                "api_paste_config": ETC / "cinder/api-paste.ini",
                "enabled_backends": "fake",
                "resource_query_filters_file": ETC / "cinder/resource_filters.json",
                "osapi_max_limit": page_size,
                "quota_volumes": -1,
                "quota_gigabytes": -1,
                "glance_api_servers": url["glance"],
                "scheduler_driver_init_wait_time": 1,
            },
            "fake": {"volume_driver": "__main__.VolumeDriver", "target_helper": "fake"},
            "nova": {**login, "interface": "public"},
            "service_user": service_user,
        },
        "nova": {
            "DEFAULT": {
                "compute_driver": "fake.FakeDriver",
                "instances_path": state,
                "block_device_allocate_retries_interval": 1,
            },
            "api": {"max_limit": page_size},
            "api_database": database(state, "nova_api"),
            "wsgi": {"api_paste_config": ETC / "nova/api-paste.ini"},
            "quota": {"instances": -1, "cores": -1, "ram": -1},
            "vnc": {"enabled": False},
            "notifications": {"notification_format": "unversioned"},
            "placement": login,
            "neutron": login,
            "service_user": service_user,
            "cinder": {**login, "catalog_info": "block-storage::publicURL"},
        },
    }
    for name in SERVICES:
        sections = {
            "DEFAULT": {
                "transport_url": "fake:/",
                "host": "local",
                "my_ip": HOST,
                "state_path": state,
                "use_stderr": True,
            },
            "database": database(state, name),
            "oslo_concurrency": {"lock_path": state / "locks"},
            "oslo_messaging_notifications": {"driver": "noop"},
            "keystone_authtoken": {
                **login,
                "www_authenticate_uri": login["auth_url"],
                "interface": "public",
                "service_token_roles_required": True,
            },
        }
        for section, values in own[name].items():
            sections.setdefault(section, {}).update(values)
        text = "".join(
            f"[{s}]\n" + "".join(f"{k} = {v}\n" for k, v in o.items()) for s, o in sections.items()
        )
        (state / ("glance-api.conf" if name == "glance" else f"{name}.conf")).write_text(text)
