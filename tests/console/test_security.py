import socket

import pytest

from sorter.console import access
from sorter.errors import InputError
from sorter.runtime.status import LineState
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml

PAUSE_REQUEST = {"mode": "paused"}


@pytest.fixture
def password_files(tmp_path):
    (tmp_path / "edit-password").write_bytes("\ufeffكلمة سر المشغل\r\n".encode())
    (tmp_path / "view-password").write_text("view only")
    return {"password_file": tmp_path / "edit-password", "view_password_file": tmp_path / "view-password"}


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}, 421),
    ],
)
def test_cross_site_write_is_rejected(idle_line, api, headers, status_code):
    assert api.put("mode", json=PAUSE_REQUEST, headers=headers).status_code == status_code
    assert idle_line.client.get_status().state is LineState.SORTING


def test_cross_site_read_and_framing_are_blocked(api):
    assert api.get("status", headers={"Host": "elsewhere.example"}).status_code == 421
    assert api.get("status", headers={"Host": "localhost:8080"}).status_code == 200
    for response in (api.get("status"), api.get(api.base_url.join("/")), api.options("mode")):
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
        assert "access-control-allow-origin" not in response.headers


def test_oversized_request_is_rejected(api):
    assert api.post("batches", json={"name": "x" * 300_000}).status_code == 413


def test_stalled_client_blocks_neither_other_clients_nor_shutdown(idle_line, connect_api, caplog):
    with socket.socket() as stalled_socket:
        with idle_line.serve_console() as url:
            stalled_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled_socket.connect(("127.0.0.1", int(url.rpartition(":")[2])))
            stalled_socket.sendall(b"GET /api/belt HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 500)
            api = connect_api(url)
            assert all(api.get("belt").json()["picture"] for _ in range(50))
        assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_every_route_requires_permission(idle_line, connect_api, password_files):
    with idle_line.serve_console(**password_files) as url:
        anonymous_api, viewer_api = connect_api(url), connect_api(url)
        viewer_api.post("session", json={"password": "view only"})
        paths = viewer_api.get("openapi.json").json()["paths"]
        routes = [
            (method, path.removeprefix("/api/")) for path in paths for method in paths[path] if path != "/api/session"
        ]
        assert len(routes) > 30
        for method, path in routes:
            assert anonymous_api.request(method, path).status_code == 401
            if method != "get":
                assert viewer_api.request(method, path).status_code == 403


def test_edit_permission_expires_after_timeout(idle_line, connect_api, password_files, monkeypatch):
    with idle_line.serve_console(password_file=password_files["password_file"]) as url:
        api = connect_api(url)
        assert api.get("status").status_code == 200
        assert api.delete("tray").status_code == 403
        cookie = api.post("session", json={"password": "كلمة سر المشغل"}).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie
        assert api.delete("tray").status_code == 204
        monkeypatch.setattr(access, "_EDIT_PERMISSION_TIMEOUT_S", 0)
        assert api.get("session").json()["right"] == "look"


def test_sign_out_invalidates_token_and_failed_sign_ins_are_rate_limited(idle_line, connect_api, password_files):
    with idle_line.serve_console(**password_files) as url:
        api = connect_api(url)
        api.post("session", json={"password": "view only"})
        cookies = dict(api.cookies)
        api.delete("session")
        api.cookies = cookies
        assert api.get("status").status_code == 401
        status_codes = [api.post("session", json={"password": "wrong password"}).status_code for _ in range(6)]
        assert status_codes == [401] * 5 + [429]


@pytest.mark.parametrize(
    ("console_yaml", "message"),
    [
        ("{host: 0.0.0.0}", "console.password_file: is missing"),
        ("{names: [line1.example]}", "console.password_file: is missing"),
        ("{view_password_file: view-password}", "console.password_file: is missing"),
        ("{host: line1}", "should be an address"),
        ("{key_file: key.pem}", "Give both"),
    ],
)
def test_insecure_console_settings_raise_input_error(tmp_path, console_yaml, message):
    (tmp_path / "line.yaml").write_text(f"console: {console_yaml}\n")
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "line.yaml", LineSettings)


def test_invalid_password_or_certificate_file_raises_input_error(idle_line, password_files):
    view_path = password_files["view_password_file"]
    for text, message in (("short", "8 characters"), ("كلمة سر المشغل", "allows changes")):
        view_path.write_text(text)
        with pytest.raises(InputError, match=message), idle_line.serve_console(**password_files):
            pass
    with (
        pytest.raises(InputError, match="in PEM"),
        idle_line.serve_console(certificate_file=view_path, key_file=view_path),
    ):
        pass
