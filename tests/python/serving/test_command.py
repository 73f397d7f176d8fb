"""`rowkit-serve`: its files, its arguments, and where it listens."""

import pickle
import socket
import struct
import subprocess

import grpc
import numpy as np
import pytest
import rowkit as rk
import trustme
from safetensors.numpy import save_file
from support import bits

from .servers import COMMAND, refusal


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_one_tensor_among_others(serve, tmp_path, table):
    path = tmp_path / "model é.safetensors"
    others = {"bias": table[0], "steps": np.arange(3), "mask": np.ones((3, 1), bool)}
    save_file({"emb/é.weight": table, **others}, path, metadata={"format": "pt"})
    remote = rk.RemoteTable(serve(path).endpoint, "emb/é.weight")
    assert bits(rk.lookup(remote, np.arange(100))) == bits(table)
    assert "'bias' is F32 of shape (8), expected rank 2" in refusal(path, "--tensor=bias")
    assert "'mask' is BOOL" in refusal(path, "--tensor=mask")
    assert "no tensor 'x'; the tables are emb/é.weight" in refusal(path, "--tensor=x")


def test_several_tables_need_a_name(serve, tmp_path, table):
    save_file({"a": table, "b": table + 1}, path := tmp_path / "two")
    assert "--tensor must name one of a, b" in refusal(path)
    remote = rk.RemoteTable(serve("--tensor", "b", path).endpoint, "b")
    assert bits(rk.lookup(remote, 3)) == bits(table[3] + 1)


def test_rows_at_an_odd_address(serve, file, table):
    whole = file.read_bytes()
    (length,) = struct.unpack_from("<Q", whole)
    header, data = whole[8 : 8 + length], whole[8 + length :]
    file.write_bytes(struct.pack("<Q", length + 1) + header + b" " + data)
    assert bits(rk.lookup(rk.RemoteTable(serve(file).endpoint, "w"), np.arange(100))) == bits(table)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:20], "truncated: it has 12 of the"),
        (lambda data: data[:-1], "truncated: it has 3199 bytes of data"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: b"version https://git-lfs", "not a safetensors file"),
        (lambda data: data.replace(b"{", b"(", 1), "malformed"),
        (lambda data: data.replace(b"[100,", b"[101,", 1), "(101, 8), but has 3200 bytes"),
        (lambda data: data.replace(b"[100,", b"[-10,", 1), "not a list of sizes"),
    ],
)
def test_a_bad_file(file, spoil, cause):
    file.write_bytes(spoil(file.read_bytes()))
    said = refusal(file)
    assert said.startswith(f"rowkit-serve: {file}: ")
    assert cause in said


def test_bad_arguments(file, tmp_path):
    for arguments, cause in [
        ([], "expected one file"),
        ([tmp_path / "absent"], "No such file"),
        ([tmp_path], "not a regular file"),
        ([file, "--rows=0:101"], "outside the table's 100 rows"),
        *(([file, f"--rows={rows}"], "expected START:END") for rows in ("5", "6:5", "-1:5", "1:x")),
        *(
            ([file, f"--listen={at}"], "expected HOST:PORT")
            for at in (":0", "::1:0", "[::1]:65536")
        ),
        ([file, "--tls-cert", file], "needs all of"),
        ([file, "--port=1"], "--help"),
    ]:
        assert cause in refusal(*arguments)
    assert "--listen" in subprocess.check_output([COMMAND, "--help"], text=True)


def test_a_port_in_use(server, file):
    assert server.endpoint.startswith("127.0.0.1:")
    assert f"cannot listen on {server.endpoint}" in refusal(file, "--listen", server.endpoint)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "[::1]"])
def test_loopback_needs_no_tls(serve, file, host):
    if host == "[::1]" and not has_ipv6_loopback():
        pytest.skip("no IPv6")
    endpoint = serve(file, f"--listen={host}:0").endpoint
    assert endpoint.startswith(f"{host}:")
    assert rk.RemoteTable(endpoint, "w").height == 100


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0", "[::ffff:0.0.0.0]"])
def test_anywhere_else_needs_tls(file, host):
    assert "needs TLS with client authentication" in refusal(file, f"--listen={host}:0")


def tls_files(folder, signer, trusted):
    """A certificate from one authority, and another's to trust, by their keyword names."""
    folder.mkdir()
    files = {f"tls_{part}": folder / f"{part}.pem" for part in ("ca", "cert", "key")}
    issued = signer.issue_cert("127.0.0.1")
    trusted.cert_pem.write_to_path(files["tls_ca"])
    issued.cert_chain_pems[0].write_to_path(files["tls_cert"])
    issued.private_key_pem.write_to_path(files["tls_key"])
    return files


def as_flags(files):
    return [f"--{name.replace('_', '-')}={path}" for name, path in files.items()]


def test_tls_authenticates_both_sides(serve, file, table, tmp_path, epmap_options):
    ours, theirs = trustme.CA(), trustme.CA()
    endpoint = serve(file, *as_flags(tls_files(tmp_path / "server", ours, ours))).endpoint
    for refused in [
        {},
        tls_files(tmp_path / "stranger", theirs, ours),
        tls_files(tmp_path / "wary", ours, theirs),
    ]:
        with pytest.raises(rk.RemoteError, match=endpoint):
            rk.RemoteTable(endpoint, "w", timeout=0.5, **refused)

    files = tls_files(tmp_path / "client", ours, ours)
    remote = pickle.loads(pickle.dumps(rk.RemoteTable(endpoint, "w", **files)))
    assert bits(rk.lookup(remote, 5)) == bits(table[5])
    epmap_options(**files)
    attributes = {"epmap": [endpoint], "table_names": ["w"], "height_sections": [100]}
    assert bits(rk.run_op("lookup_table_v2", {"Ids": [5]}, attributes)["Out"]) == bits(table[[5]])

    anonymous = grpc.ssl_channel_credentials(ours.cert_pem.bytes())
    with grpc.secure_channel(endpoint, anonymous, [("grpc.enable_http_proxy", 0)]) as channel:
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary("/rowkit.v1.TableService/Describe")(b"\x0a\x01w")
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


def test_with_tls_it_may_listen_anywhere(serve, file, tmp_path):
    authority = trustme.CA()
    files = tls_files(tmp_path / "both", authority, authority)
    endpoint = serve(file, "--listen=0.0.0.0:0", *as_flags(files)).endpoint
    assert rk.RemoteTable(endpoint.replace("0.0.0.0", "127.0.0.1"), "w", **files).height == 100


def test_bad_tls_files(server, file, tmp_path):
    authority = trustme.CA()
    files, others = (tls_files(tmp_path / name, authority, authority) for name in "ab")
    (empty := tmp_path / "empty").touch()
    for change, cause in [({"tls_ca": empty}, "not a PEM file"), ({"tls_key": "absent"}, "absent")]:
        assert cause in refusal(file, *as_flags({**files, **change}))
        with pytest.raises(ValueError, match=cause):
            rk.RemoteTable(server.endpoint, "w", **{**files, **change})
    assert "TLS files" in refusal(file, *as_flags({**files, "tls_key": others["tls_key"]}))
