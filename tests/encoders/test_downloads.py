"""A download that fails says why. The hub's own client runs, over a transport that is mocked."""

import errno
import ssl
from urllib.error import URLError

import httpx
import huggingface_hub as hub
import pytest
import torch
from huggingface_hub.utils import _http

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.settings import Runtime, Tiling

FULL = OSError(errno.ENOSPC, "No space left on device")
GATED = httpx.Response(401, headers={"X-Error-Code": "GatedRepo"})


@pytest.fixture
def failure(monkeypatch, tmp_path):
    """Return the message for a gated encoder, where each request meets an error or a response."""
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)

    def message(answer):
        def respond(_):
            if isinstance(answer, Exception):
                raise answer
            return answer

        hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(respond)))
        with pytest.raises(jm.JigsawError, match="--weights") as caught:
            make_recipe(Tiling("uni"), Runtime())
        return str(caught.value)

    yield message
    hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (FULL, "is full"),
        (RuntimeError("Data processing error: No space left on device (os error 28)"), "is full"),
        (PermissionError(errno.EACCES, "Permission denied"), "cannot be written to"),
        (httpx.ProxyError("407 Proxy Authentication Required"), "The proxy refused"),
        (httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]"), "SSL_CERT_FILE"),
        (httpx.ConnectError("Name or service not known"), "Name or service not known"),
        (httpx.ConnectTimeout("timed out"), "timed out"),
        (httpx.Response(503), "HTTP 503"),
        (httpx.Response(403), "firewall"),
        (httpx.Response(401), "does not accept your login"),
        (httpx.Response(404, headers={"X-Error-Code": "EntryNotFound"}), "holds no"),
        (GATED, "Request access at https://huggingface.co/MahmoodLab/UNI"),
    ],
)
def test_the_true_cause_is_named_and_access_only_where_it_is_lacking(failure, answer, cause):
    message = failure(answer)
    assert cause in message
    assert ("Request access" in message) == (answer is GATED)


def test_a_proxy_s_password_is_not_repeated(failure):
    assert "secret" not in failure(ValueError("Unknown scheme for socks://me:secret@proxy"))


@pytest.mark.parametrize(
    ("error", "cause"),
    [(FULL, "TORCH_HOME"), (URLError(ssl.SSLError("certificate verify failed")), "SSL_CERT_FILE")],
)
def test_torchvision_s_downloads_are_explained_too(monkeypatch, tmp_path, error, cause):
    def fail(*_, **__):
        raise error

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", fail)
    with pytest.raises(jm.JigsawError, match=cause):
        make_recipe(Tiling("alexnet"), Runtime())
