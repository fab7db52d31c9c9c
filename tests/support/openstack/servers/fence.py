"""Keeps a process on loopback."""

import sys

from settings import HOST


def fence(state, ports):
    """Refuse every socket but our own six ports, every name look-up and all subprocesses but one."""
    ours = {(HOST, port) for port in ports.values()}

    def hook(event, args):
        if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
            what = args[1]
            allowed = what is None or (isinstance(what, tuple) and what[:2] in ours)
        elif event == "socket.bind":
            what = args[1]
            allowed = what in ((HOST, 0), ("::1", 0))  # urllib3 binds ::1 at import, to detect IPv6
        elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
            what = args[0]
            allowed = what == HOST
        elif event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"):
            what = args[:2]  # os-brick runs this one read-only command at import
            allowed = args[1:2] == (["grep", "-F", "node.session.scan", "/sbin/iscsiadm"],)
        else:
            return
        if not allowed:
            with open(state / "refused.log", "a") as log:
                print(sys.argv[0], event, what, file=log)
            raise PermissionError(f"the test cloud refuses {event} {what}")

    sys.addaudithook(hook)
