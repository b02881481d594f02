"""Downloads, from a stand-in for the Hugging Face Hub on the loopback interface."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

from aajax.errors import InputError
from aajax.models.pretrained import load_pretrained
from tests.models.test_pretrained_load import assert_same, shard
from tests.models.tiny_pretrained import write_tiny_vit


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commits = {"main": (hub.commit, hub.folder), **hub.revisions}
        commits |= {commit: (commit, folder) for commit, folder in commits.values()}
        commit, folder = commits.get(unquote(revision), ("", hub.folder))
        path = folder / name
        status, code, content = 200, "", b""
        if repository == "owner/gated":
            status, code = 401, "GatedRepo"
        elif repository != "owner/model":
            status, code = 401, "RepoNotFound"
        elif not commit:
            status, code = 404, "RevisionNotFound"
        elif not path.is_file():
            status, code = 404, "EntryNotFound"
        else:
            content = path.read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        in_git = hashlib.sha1(b"blob %d\0" % len(content) + content)
        etag = hashlib.sha256(content) if path.suffix == ".safetensors" else in_git
        self.send_header("ETag", etag.hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET" and content:
            hub.downloads.append(path.name)
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


class _Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.commit, self.downloads = folder, "a" * 40, []
        self.revisions = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = _Hub(write_tiny_vit(tmp_path / "served"))
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    huggingface_hub.close_session()  # a session keeps the proxies that it started with
    yield server
    server.stop()
    huggingface_hub.close_session()


@pytest.mark.parametrize("sharded", [False, True])
def test_a_model_is_downloaded_once_and_then_loads_without_a_network(hub, sharded):
    expected = load_pretrained(hub.folder)
    if sharded:
        shard(hub.folder, ["1.safetensors", "2.safetensors"])
    served = sorted(path.name for path in hub.folder.iterdir())
    (hub.folder / "pytorch_model.bin").write_bytes(b"not needed")
    for _ in range(2):
        assert load_pretrained("owner/model").card == expected.card
    assert sorted(hub.downloads) == served
    hub.stop()
    assert_same(load_pretrained("owner/model").variables, expected.variables)


def test_a_new_commit_replaces_the_cached_one(hub):
    heads = [load_pretrained("owner/model").variables["params"]["Dense_0"]["bias"]]
    write_tiny_vit(hub.folder, seed=1)
    hub.commit = "b" * 40
    heads.append(load_pretrained("owner/model").variables["params"]["Dense_0"]["bias"])
    assert not np.array_equal(*heads)


@pytest.mark.parametrize("name", ["owner/model@refs/pr/1", f"hf-hub:owner/model@{'b' * 40}"])
def test_a_revision_is_named_as_in_timm(hub, tmp_path, name):
    hub.revisions["refs/pr/1"] = "b" * 40, write_tiny_vit(tmp_path / "other", seed=1)
    expected = load_pretrained(tmp_path / "other").variables
    assert_same(load_pretrained(name).variables, expected)
    assert_same(load_pretrained("owner/model").variables, load_pretrained(hub.folder).variables)
    hub.stop()
    assert_same(load_pretrained(name).variables, expected)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_damaged_file_in_the_cache_is_fetched_again_or_refused(hub, tmp_path, name):
    expected = load_pretrained("owner/model").variables
    (cached,) = (tmp_path / "cache").glob(f"*/snapshots/*/{name}")
    damaged = cached.read_bytes()[:-64] + bytes(64)
    cached.write_bytes(damaged)
    assert_same(load_pretrained("owner/model").variables, expected)
    assert hub.downloads.count(name) == 2
    cached.write_bytes(damaged)
    hub.stop()
    with pytest.raises(InputError, match=f"cached copy of {name} is damaged"):
        load_pretrained("owner/model")


@pytest.mark.parametrize("offline_mode", [False, True])
def test_no_network_and_an_empty_cache_is_refused_at_once(hub, offline_mode, monkeypatch):
    hub.stop()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline_mode)
    start = time.monotonic()
    with pytest.raises(InputError, match="not in the cache, and Hugging Face cannot be reached"):
        load_pretrained("owner/model")
    assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/gated", "the model is gated"),
        ("owner/modle", "no such file or folder, and Hugging Face offers no such model"),
        ("owner/model@v9", "no branch, tag or commit 'v9'"),
        ("owner/a..b", "not a valid Hugging Face name"),
    ],
)
def test_a_model_that_the_hub_does_not_give(hub, name, message):
    with pytest.raises(InputError, match=message):
        load_pretrained(name)


def test_a_pickle_is_not_downloaded(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="does not read pickles"):
        load_pretrained("owner/model")
    assert hub.downloads == ["config.json", "preprocessor_config.json"]


def test_an_unknown_architecture_is_refused_before_its_weights_are_downloaded(hub):
    (hub.folder / "config.json").write_text('{"architecture": "convnext_tiny"}')
    with pytest.raises(InputError, match="'convnext_tiny' is not supported"):
        load_pretrained("owner/model")
    assert hub.downloads == ["config.json"]
