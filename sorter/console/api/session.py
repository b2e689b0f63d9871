"""Signing in and out. The handlers are async because only the event loop may use `AccessControl`."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from sorter.console.access import AccessControl, Permission
from sorter.console.middleware import get_cookie_name

router = APIRouter()

_PERMISSION_NAMES = {Permission.NONE: "none", Permission.VIEW: "look", Permission.EDIT: "change"}


@router.get("/session")
async def get_session(request: Request) -> dict[str, Any]:
    """`right` is this browser's permission: `none`, `look` or `change`."""
    access: AccessControl = request.app.state.access
    permission = access.get_permission(request.cookies.get(get_cookie_name(request)))
    return {
        "right": _PERMISSION_NAMES[permission],
        "signed_in": permission > access.anonymous_permission,
        "guarded": access.anonymous_permission < Permission.EDIT,
    }


@router.post("/session", status_code=204)
async def sign_in(request: Request, response: Response, password: Annotated[str, Body(embed=True)]) -> None:
    """Set the session cookie."""
    token = request.app.state.access.sign_in(password, request.client.host if request.client else "")
    is_https = request.url.scheme == "https"
    response.set_cookie(get_cookie_name(request), token, httponly=True, samesite="strict", secure=is_https)


@router.delete("/session", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    request.app.state.access.sign_out(request.cookies.get(get_cookie_name(request)))
    response.delete_cookie(get_cookie_name(request))
