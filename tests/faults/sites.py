from tests.faults.forks import Fork, run_module
from tests.support.processes import Server
from tests.support.sites import Site, Worker


class Forked:
    def start(self, *, wait=True):
        self.log_path.touch()
        self.log_start = self.log_path.stat().st_size
        self.popen = Fork(target=run_module, args=(self.command[2:], self.log_path, self.options["env"]))
        self.popen.start()
        return self.wait_until_ready() if wait else self


class ForkedWorker(Forked, Worker):
    pass


class ForkedServer(Forked, Server):
    pass


class ForkingSite(Site):
    """Its web process and workers start in a third of the time. A host's own `celery` command is left as it is."""

    def spawn(self, kind, name, command, **options):
        forked = {Worker: ForkedWorker, Server: ForkedServer}[kind]
        return super().spawn(kind if command[0] == "celery" else forked, name, command, **options)
