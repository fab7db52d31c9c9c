"""Runs the credential plugin that a kubeconfig's `exec` names.

The `kubernetes` package would wait for it for ever, and call the server anonymously if it fails.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

TIMEOUT = 30.0
INTERACTIVE_TIMEOUT = 300.0
"""A person at a terminal may have to log in first."""


class PluginFailed(Exception):
    """The message says what the plugin did. It never quotes its output, which may hold credentials."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Credential:
    token: str = field(repr=False)
    certificate_and_key: bytes = field(repr=False)
    expires: datetime | None


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    status: _Status


def run_plugin(plugin: Mapping[str, Any], cluster: Mapping[str, Any], folder: Path) -> Credential:
    """`plugin` and `cluster` are entries of the kubeconfig, and `folder` is where its file is."""
    on_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    interactive = on_terminal and plugin.get("interactiveMode") != "Never"
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        spec["cluster"] = {**cluster, "config": extensions.get("client.authentication.k8s.io/exec")}
    info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(info, default=str)
    # As in kubectl, a relative program is beside the kubeconfig, but it runs in the current folder.
    program = str(folder / plugin["command"]) if os.sep in plugin["command"] else plugin["command"]
    command = [program, *map(str, plugin.get("args") or ())]
    try:
        output = msgspec.json.decode(_run(command, os.environ | env, interactive), type=_Output)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise PluginFailed("its output is not an ExecCredential") from None

    status = output.status
    pair = (status.client_certificate_data or "", status.client_key_data or "")
    if output.api_version != plugin["apiVersion"]:
        raise PluginFailed("its output has another apiVersion than the kubeconfig")
    if not status.token and not all(pair):
        raise PluginFailed("its output has no token, and no certificate with a key")
    return Credential(
        token=status.token or "",
        certificate_and_key="\n".join(pair).encode() if all(pair) else b"",
        expires=status.expiration_timestamp,
    )


def _run(command: list[str], env: Mapping[str, str], interactive: bool) -> bytes:
    timeout = INTERACTIVE_TIMEOUT if interactive else TIMEOUT
    unattended = None if interactive else subprocess.DEVNULL
    try:
        # In a session of its own, the processes that a plugin starts can be ended with it.
        process = subprocess.Popen(
            command,
            env=env,
            stdin=unattended,
            stdout=subprocess.PIPE,
            stderr=unattended,
            start_new_session=not interactive,
        )
    except OSError as error:
        raise PluginFailed(f"{command[0]} cannot be started: {error.strerror}") from None
    with process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise PluginFailed(f"it did not end within {timeout:g}s") from None
        finally:
            if process.returncode is None:
                process.kill()
                if not interactive and hasattr(os, "killpg"):
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise PluginFailed(f"it exited with {process.returncode}")
    return output
