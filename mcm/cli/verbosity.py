"""What `-v` logs for every command."""

import logging
from urllib.parse import urlsplit

import structlog
import typer


def log_settings(ctx: typer.Context) -> None:
    """Log each flag that was given, so that a forgotten MCM_<FLAG> variable shows."""
    for param in ctx.command.params:
        source = ctx.get_parameter_source(param.name)
        if param.opts[0].startswith("-") and param.name in ctx.params and source and source.name != "DEFAULT":
            origin = param.envvar if source.name == "ENVIRONMENT" else "the command line"
            structlog.get_logger().debug(
                "setting", flag=param.opts[0], value=ctx.params[param.name], source=origin
            )


def log_requests() -> None:
    """Log each answered HTTP request. The API server's client and the clouds' SDKs all use urllib3."""
    logger = logging.getLogger("urllib3.connectionpool")
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.handlers = [_RequestLog()]


class _RequestLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # urllib3's other messages are dropped, and so is the query, because they could hold a credential.
        match record.args:
            case (str(scheme), str(host), port, str(method), str(url), _, int(status), _):
                address = f"{scheme}://{host}:{port}{urlsplit(url).path}"
                structlog.get_logger().debug("request", method=method, url=address, status=status)
