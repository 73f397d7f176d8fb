"""The .proto: stock gRPC clients against the server, and the client against a stock server."""

import contextlib
import itertools
import queue
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import rowkit as rk
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support import bits

from .servers import PATIENCE

LOOKUP = "/rowkit.v1.TableService/Lookup"
Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse


def connect(server):
    return grpc.insecure_channel(server.endpoint, [("grpc.enable_http_proxy", 0)])


def test_describe_and_lookup(stock, serve, file, table):
    with connect(serve(file, "--rows=40:90")) as channel:
        stub = stock.TableServiceStub(channel)
        offer = stub.Describe(stock.DescribeRequest(table="w"))
        assert offer.shard == stock.Shard(height=100, width=8, dtype="float32", begin=40, end=90)
        for ids in ([49, 0, 49], [], [1] * offer.max_ids):
            reply = stub.Lookup(stock.LookupRequest(table="w", ids=ids, expected=offer.shard))
            assert reply.rows == table[40:][ids].tobytes()


def test_the_server_survives_bad_requests(stock, server, table):
    def request(table="w", **fields):
        return stock.LookupRequest(table=table, **fields).SerializeToString()

    with connect(server) as channel:
        stub = stock.TableServiceStub(channel)
        limit = stub.Describe(stock.DescribeRequest(table="w")).max_ids
        for method, message, code in [
            (LOOKUP, request(ids=[100]), Code.OUT_OF_RANGE),
            (LOOKUP, request(ids=[0, -1]), Code.OUT_OF_RANGE),
            (LOOKUP, request(ids=[2**63 - 1]), Code.OUT_OF_RANGE),
            (LOOKUP, request("x"), Code.NOT_FOUND),
            (LOOKUP, request("x" * 100_000), Code.NOT_FOUND),
            (LOOKUP, b"", Code.NOT_FOUND),
            (LOOKUP, request(ids=[0] * (limit + 1)), Code.RESOURCE_EXHAUSTED),
            (LOOKUP, bytes(5 << 20), Code.RESOURCE_EXHAUSTED),
            (LOOKUP, request(expected={"dtype": "float16"}), Code.FAILED_PRECONDITION),
            (LOOKUP, request(ids=[1, 2])[:-1], Code.INVALID_ARGUMENT),
            (LOOKUP + "s", request(), Code.UNIMPLEMENTED),
        ]:
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(method)(message)
            assert refused.value.code() == code
            assert stub.Lookup(stock.LookupRequest(table="w", ids=[3])).rows == table[3].tobytes()


def test_unpacked_ids_and_fields_of_later_versions(stock, server, table):
    ids, unknown = b"\x10\x05\x10\x02", b"\x7a\x01x"
    with connect(server) as channel:
        reply = channel.unary_unary(LOOKUP)(b"\x0a\x01w" + unknown + ids)
    assert stock.LookupResponse.FromString(reply).rows == table[[5, 2]].tobytes()


@pytest.mark.parametrize("service", ["", "rowkit.v1.TableService"])
def test_health(server, file, service):
    with connect(server) as channel:
        stub = health_pb2_grpc.HealthStub(channel)
        request = health_pb2.HealthCheckRequest(service=service)
        watch = stub.Watch(request, timeout=PATIENCE)
        assert stub.Check(request).status == next(watch).status == Health.SERVING
        file.write_bytes(b"")
        assert stub.Check(request).status == next(watch).status == Health.NOT_SERVING


def test_health_of_an_unknown_service(server):
    with connect(server) as channel:
        stub = health_pb2_grpc.HealthStub(channel)
        request = health_pb2.HealthCheckRequest(service="other")
        assert next(stub.Watch(request)).status == Health.SERVICE_UNKNOWN
        with pytest.raises(grpc.RpcError) as refused:
            stub.Check(request)
        assert refused.value.code() == Code.NOT_FOUND


def test_calls_that_are_abandoned_do_not_hold_up_the_stop(stock, server):
    large = stock.LookupRequest(table="w", ids=[0] * 100_000)
    with connect(server) as channel:
        for _ in range(20):
            stock.TableServiceStub(channel).Lookup.future(large).cancel()
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            next(watch)
            watch.cancel()
        server.process.terminate()
        assert server.process.wait(10) == 0


def await_closed_port(endpoint):
    host, port = endpoint.split(":")
    with contextlib.suppress(ConnectionError):
        while True:
            socket.create_connection((host, int(port))).close()
            time.sleep(0.02)


def test_sigterm_finishes_the_requests_that_have_begun(stock, server, table):
    late, request = queue.Queue(), health_pb2.HealthCheckRequest()
    with connect(server) as channel:
        # As a stream, the call can begin now and send its message later.
        begun = channel.stream_unary(LOOKUP).future(itertools.islice(iter(late.get, None), 1))
        stock.TableServiceStub(channel).Describe(stock.DescribeRequest(table="w"))
        watch = health_pb2_grpc.HealthStub(channel).Watch(request)
        assert next(watch).status == Health.SERVING
        server.process.terminate()
        assert next(watch).status == Health.NOT_SERVING
        await_closed_port(server.endpoint)
        late.put(stock.LookupRequest(table="w", ids=[9]).SerializeToString())
        assert stock.LookupResponse.FromString(begun.result(PATIENCE)).rows == table[9].tobytes()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_an_idle_client_does_not_hold_up_the_stop(server, stop):
    remote = rk.RemoteTable([server.endpoint], "w")
    rk.lookup(remote, 0)
    server.process.send_signal(stop)
    assert server.process.wait(10) == 0


@pytest.fixture
def stock_server(stock):
    """Starts a server of rows of 8 bytes that answers each lookup with `rows(ids)`."""
    started = []

    def start(height, rows):
        class Service(stock.TableServiceServicer):
            def Describe(self, request, context):
                shard = stock.Shard(height=height, width=1, dtype="float64", end=height)
                return stock.DescribeResponse(shard=shard, max_ids=3)

            def Lookup(self, request, context):
                return stock.LookupResponse(rows=rows(list(request.ids)))

        server = grpc.server(ThreadPoolExecutor(2))
        stock.add_TableServiceServicer_to_server(Service(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        started.append(server)
        return f"127.0.0.1:{port}"

    yield start
    for server in started:
        server.stop(0).wait()


def test_each_row_is_asked_for_once_and_within_the_limit(stock_server, epmap_options):
    asked = {4: [], 6: []}

    def recorder(height):
        return lambda ids: asked[height].append(ids) or np.array(ids, float).tobytes()

    epmap = [stock_server(height, recorder(height)) for height in asked]
    attributes = {"epmap": epmap, "table_names": ["a", "b"], "height_sections": [4, 6]}
    out = rk.run_op("lookup_table_v2", {"Ids": [7, 1, 7, 4]}, attributes)["Out"]
    assert bits(out) == bits(np.array([[3.0], [1], [3], [0]]))
    assert asked == {4: [[1]], 6: [[0, 3]]}
    asked[6].clear()
    rk.lookup(rk.RemoteTable(epmap[1], "b"), [5, 4, 3, 2, 1, 1], padding_idx=2)
    assert sorted(asked[6]) == [[1, 3, 4], [5]]


def test_shards_are_asked_at_once(stock_server, epmap_options):
    both = threading.Barrier(2, timeout=10)

    def rows(_):
        both.wait()
        return bytes(8)

    epmap = [stock_server(1, rows), stock_server(1, rows)]
    attributes = {"epmap": epmap, "table_names": ["a", "b"], "height_sections": [1, 1]}
    assert rk.run_op("lookup_table_v2", {"Ids": [0, 1]}, attributes)["Out"].shape == (2, 1)


@pytest.mark.parametrize("size", [0, 7, 9, 1000])
def test_a_reply_of_the_wrong_size_is_refused(stock_server, size):
    remote = rk.RemoteTable(stock_server(5, lambda _: bytes(size)), "w")
    with pytest.raises(rk.RemoteError, match="sent a malformed reply"):
        rk.lookup(remote, [2])
