"""Runs one service: `python services.py NAME STATE`. Each needs a process, because oslo.config is global.

Imports are late and in a fixed order, because the services configure themselves as they are imported.
"""

# ruff: noqa: I001

import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

from fence import fence
from settings import ETC, HOST, REGION, database


def tame_libraries():
    # Nova, Cinder and Neutron find my_ip's default at import, by a UDP connect() to an outside address.
    from oslo_utils import netutils

    netutils.get_my_ipv4, netutils.get_my_ipv6 = (lambda: HOST), (lambda: "::1")

    # SQLite fails at once, whatever the timeout, when a reading transaction starts to write behind another.
    import sqlalchemy as sa
    from oslo_db.sqlalchemy import enginefacade

    create = enginefacade._TransactionFactory._create_session

    def create_session(self, mode, *args, **kwargs):
        session = create(self, mode, *args, **kwargs)
        if mode is enginefacade._WRITER and isinstance(session.bind, sa.Engine):
            session.bind = session.bind.execution_options(writer=True)
        return session

    enginefacade._TransactionFactory._create_session = create_session

    @sa.event.listens_for(sa.Engine, "before_cursor_execute", retval=True)
    def begin_immediate(conn, cursor, statement, parameters, context, many):
        if statement == "BEGIN" and conn.get_execution_options().get("writer"):
            statement = "BEGIN IMMEDIATE"
        return statement, parameters


def threading_backend():
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)


def wait_for_catalog(state):
    while not (state / "catalog.done").exists():
        time.sleep(0.1)


def keystone(state, ports, password):
    from cryptography.fernet import Fernet

    (state / "fernet").mkdir(mode=0o700)
    for index in "01":
        (state / "fernet" / index).write_bytes(Fernet.generate_key())
    from keystone import server
    from keystone.common.sql import upgrades

    server.configure(config_files=[str(state / "keystone.conf")])
    upgrades.offline_sync_database_to_version()
    from keystone.cmd import bootstrap
    from keystone.server.flask import application, core

    boot = bootstrap.Bootstrapper()
    boot.admin_username = boot.project_name = boot.admin_role_name = "admin"
    boot.admin_password, boot.region_id, boot.service_name = password, REGION, "keystone"
    boot.public_url = boot.internal_url = f"http://{HOST}:{ports['keystone']}/v3"
    boot.immutable_roles = False
    boot.bootstrap()
    return core.setup_app_middleware(application.application_factory("public"))


def placement(state, ports, password):
    from placement.wsgi.api import application

    return application


def glance(state, ports, password):
    from glance.common import wsgi_app
    from glance.db.sqlalchemy import models
    import sqlalchemy

    models.BASE.metadata.create_all(sqlalchemy.create_engine(f"sqlite:///{state}/glance.db"))
    return wsgi_app.init_app()


def neutron(state, ports, password):
    threading_backend()
    from neutron.common import config

    config.register_common_config_options()
    from neutron.db.migration.models import head  # the migrations do not run on SQLite
    import sqlalchemy

    head.get_metadata().create_all(sqlalchemy.create_engine(f"sqlite:///{state}/neutron.db"))
    from neutron.tests.unit.plugins.ml2.drivers.mechanism_logger import LoggerMechanismDriver

    # With no agent no port would bind, and Nova would fail the build.
    LoggerMechanismDriver.bind_port = lambda self, port: port.set_binding(
        port.segments_to_bind[0]["id"], "ovs", {"port_filter": True}, status="ACTIVE"
    )
    from neutron.wsgi.api import application

    return application


def cinder(state, ports, password):
    os.environ["OS_CINDER_DISABLE_EVENTLET_PATCHING"] = "true"
    from cinder import monkey_patch

    monkey_patch.patch(backend="threading")
    from cinder import objects

    objects.register_all()
    from cinder.wsgi import wsgi
    from cinder import service
    from cinder.db import migration
    from cinder.tests import fake_driver

    class VolumeDriver(fake_driver.FakeLoggingVolumeDriver):
        def clone_image(self, *args, **kwargs):  # a boot volume without qemu-img or iSCSI
            return None, True

        def _update_volume_stats(self):  # upstream's fake reserves 100 % of its space
            super()._update_volume_stats()
            self._stats["pools"][0].update(reserved_percentage=0)

    sys.modules["__main__"].VolumeDriver = VolumeDriver  # where cinder.conf says that it is
    sys.argv += ["--config-file", str(state / "cinder.conf")]
    wsgi.CONF(sys.argv[1:], project="cinder")
    migration.db_sync()
    app = wsgi.initialize_application()
    service.Service.create(binary="cinder-scheduler").start()
    service.Service.create(
        host="local@fake", service_name="fake", binary="cinder-volume", coordination=True
    ).start()
    return app


def nova(state, ports, password):
    from nova.api.openstack import wsgi_app
    from nova import context, objects, service
    from nova.db import migration
    import uuid

    files = [str(ETC / "nova/api-paste.ini"), str(state / "nova.conf")]
    os.environ["OS_NOVA_CONFIG_FILES"] = ";".join(files)
    wsgi_app.init_global_data(files, "osapi_compute", "nova-api")
    admin = context.get_admin_context()
    migration.db_sync(database="api")
    migration.db_sync(database="main")
    import sqlite3

    cell0 = database(state, "nova_cell0")["connection"]
    sqlite3.connect(state / "nova.db").backup(sqlite3.connect(state / "nova_cell0.db"))
    objects.CellMapping(
        admin,
        uuid=objects.CellMapping.CELL0_UUID,
        name="cell0",
        transport_url="none:///",
        database_connection=cell0,
    ).create()
    objects.CellMapping(
        admin,
        uuid=str(uuid.uuid4()),
        name="cell1",
        transport_url="fake:/",
        database_connection=wsgi_app.CONF.database.connection,
    ).create()
    from nova.scheduler.client.report import SchedulerReportClient

    # Each build and delete asks Placement about every server on the host. Only reshapes and PCI need that.
    SchedulerReportClient.get_allocations_for_provider_tree = lambda *args: {}
    wait_for_catalog(state)
    for binary in ("nova-conductor", "nova-scheduler"):
        service.Service.create(binary=binary).start()
    from nova.compute import rpcapi

    service.Service.create(
        binary="nova-compute", topic=rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT
    ).start()
    from nova.objects import host_mapping

    host_mapping.discover_hosts(admin)
    return wsgi_app.init_application("osapi_compute", "nova-api")


def serve(name, state):
    plan = json.loads((state / "plan.json").read_text())
    sys.argv[:] = [name]
    fence(state, plan["ports"])
    # The parent holds the other end of stdin, so no service outlives it.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    try:
        if name == "nova":  # must precede every oslo import
            from nova import monkey_patch

            monkey_patch.patch(backend="threading")
        tame_libraries()
        app = globals()[name](state, plan["ports"], plan["password"])
        import waitress

        waitress.adjustments.Adjustments.listen = [f"{HOST}:0"]  # resolved, though unused, beside sockets=
        (state / f"{name}.up").touch()
        waitress.serve(app, sockets=[socket.socket(fileno=plan["fds"][name])], threads=8)
    except BaseException:
        import traceback

        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
