"""A person who runs the commands against a World."""

import pytest

from mcm.commands.requests import approvals, keeps
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.commands.status.summary import read_history, read_status
from mcm.errors import Failure
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing import FakeCloudDriver
from tests.support.world import World


class Person:
    def __init__(self, world, user="ann", reason="because", dry_run=False, namespace="default"):
        self.clock = world.clock
        self.connection = Connection(
            ConnectionOptions(namespace=namespace, all_namespaces=not namespace),
            control=world.cluster,
            target_of=lambda _: None,
            clock=world.clock,
            plugins=world.manual.connection.plugins,
        )
        self.requester = Requester(connection=self.connection, user=user, reason=reason, dry_run=dry_run)

    def select(self, *names):
        return approvals.select(
            RecordFinder(self.connection), Overview(self.connection), names, self.clock.now()
        )

    def approve(self, name):
        (record,) = self.select(name).records
        return approvals.approve(self.requester, Overview(self.connection), record)

    def ask(self, function, name, *arguments):
        return function(self.requester, RecordFinder(self.connection), name, *arguments)

    def refusal(self, function, name):
        with pytest.raises(Failure) as refused:
            self.ask(function, name)
        return str(refused.value)

    def restore(self, name):
        return keeps.restore(self.requester, RecordFinder(self.connection), Overview(self.connection), name)

    def sees(self, name):
        (vm,) = (
            vm for each in read_status(self.connection).clusters for vm in each.records if vm.machine == name
        )
        return vm

    def history(self):
        return [(each.action, each.request and each.request.user) for each in read_history(self.connection)]


def leaky(*names, **options):
    world = World(FakeCloudDriver(), **options)
    for name in names:
        world.vm(name)
    world.run()
    return world
