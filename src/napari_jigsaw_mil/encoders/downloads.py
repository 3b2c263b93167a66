"""Download weights, and say why a download failed."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from napari_jigsaw_mil.errors import SetupError, is_disk_full


def hub_download(repository: str, file: str, revision: str) -> Path:
    """Fetch a file from the model hub into its cache."""
    import huggingface_hub as hub

    # The hub's own user agent would describe this computer's software.
    headers = {"user-agent": "napari-jigsaw-mil"}
    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision, headers=headers))
    except RuntimeError as error:
        # After a failed connection the hub retries on a client that it has closed, and reports
        # only that. One plain request raises the real error.
        if "client has been closed" in str(error):
            url = hub.hf_hub_url(repository, file, revision=revision)
            hub.get_hf_file_metadata(url, headers=headers)
        raise


def download_error(
    name: str, error: BaseException, page: str, folder: str, variable: str
) -> SetupError:
    """Name the cause and its remedy. The environment's ``variable`` moves the download folder."""
    return SetupError(
        f"The weights of {name} could not be downloaded. {_cause(error, page, folder, variable)}, "
        f"or fetch them from {page} on another computer and give the file with --weights."
    )


def _cause(error: BaseException, page: str, folder: str, variable: str) -> str:
    from huggingface_hub import errors

    chain = list(_chain(error))
    text = " ".join(f"{type(link).__name__} {link}" for link in chain).lower()
    numbers = {getattr(link, "errno", None) for link in chain}
    status = next(filter(None, map(_status, chain)), None)
    # The hub's faster downloader passes on the system's errors as text alone.
    if any(map(is_disk_full, chain)) or re.search(
        "no space left|quota exceeded|enough space", text
    ):
        return f"The disk that holds {folder} is full. Free some space, set {variable} to another"
    if numbers & {errno.EACCES, errno.EROFS} and "connect" not in text:
        return f"{folder} cannot be written to. Set {variable} to a folder that can"
    if any(isinstance(link, errors.OfflineModeIsEnabled) for link in chain):
        return "HF_HUB_OFFLINE forbids downloads. Check the connection and unset it"
    if any(isinstance(link, errors.GatedRepoError) for link in chain):
        return f"They are given on request. Request access at {page} and run `hf auth login`"
    if "certificate" in text:
        return (
            "The connection's certificate is not trusted, as happens behind a hospital's proxy. "
            "Set SSL_CERT_FILE to your organisation's certificates"
        )
    if status == 407 or "proxyerror" in text:
        return "The proxy refused the connection. Check HTTPS_PROXY and its password"
    if status == 401:
        return "The hub does not accept your login. Run `hf auth login`"
    if status == 403:
        return (
            "The request was forbidden (HTTP 403), by a firewall or by your token's permissions. "
            "Check those"
        )
    if status:
        return f"The server answered HTTP {status}. Try again later"
    cause = next((e for e in chain if not isinstance(e, errors.LocalEntryNotFoundError)), error)
    # A proxy's address can hold a password.
    detail = re.sub(r"//\S+@", "//", " ".join(str(cause).split()))[:200]
    proxy = " and HTTPS_PROXY" * any(key.upper() == "HTTPS_PROXY" for key in os.environ)
    return f"{type(cause).__name__}: {detail.rstrip('.')}. Check the connection{proxy}"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those behind it. The hub wraps most causes in one kind of error."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    """Return the HTTP status in an error of httpx or of urllib."""
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) or getattr(error, "status", None)
