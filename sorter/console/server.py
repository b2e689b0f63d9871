"""The console's web application."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from sorter.console.access import AccessControl
from sorter.console.api import batches, fruit, live, recipes, session, setup, teach
from sorter.console.api_error import STATIC_DIRECTORY, ApiError, serialize_error
from sorter.console.context import ConsoleContext
from sorter.console.middleware import SecurityMiddleware
from sorter.errors import InputError
from sorter.runtime.client import LineClient
from sorter.service.http_server import serve_http
from sorter.settings.console import ConsoleSettings
from sorter.simulator.feed import FeedSelector
from sorter.workers import WorkerRole

log = logging.getLogger(__name__)


@contextmanager
def serve_console(
    settings: ConsoleSettings, line: LineClient, config_path: Path, feed: FeedSelector | None = None
) -> Iterator[str]:
    """Yield the console's URL. `line` must have a store. Changed settings are written to `config_path`."""
    access = AccessControl(settings)
    with closing(ConsoleContext(line, config_path, feed)) as context:
        app = SecurityMiddleware(build_app(context, access), access, settings.names)
        tls_files = (settings.certificate_file, settings.key_file)
        with serve_http(app, WorkerRole.CONSOLE, settings.host, settings.port, line, *tls_files) as url:
            log.info("The console is on %s", url)
            yield url


def build_app(context: ConsoleContext, access: AccessControl) -> FastAPI:
    # FastAPI's documentation pages are disabled, because they load their scripts from the internet.
    app = FastAPI(title="sorter", version="1", openapi_url="/api/openapi.json", docs_url=None, redoc_url=None)
    app.state.context, app.state.access = context, access
    for module in (live, session, batches, recipes, fruit, teach, setup):
        app.include_router(module.router, prefix="/api")
    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))

    @app.exception_handler(InputError)
    async def handle_input_error(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse(serialize_error(error), error.status_code if isinstance(error, ApiError) else 400)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        first_error = error.errors()[0]
        return JSONResponse(serialize_error(InputError(f"{first_error['loc'][-1]!a}: {first_error['msg']}.")), 400)

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse(serialize_error(InputError(f"{error.detail}.")), error.status_code, error.headers)

    @app.exception_handler(OSError)
    async def handle_os_error(_: Request, error: OSError) -> JSONResponse:
        log.warning("The console could not access a file: %s", error)
        return JSONResponse(serialize_error(ApiError("refused.disk")), 507)

    app.openapi()  # Builds every route now, instead of on its first request while the line is sorting.
    return app
