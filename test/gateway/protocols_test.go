package gateway

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// The servers repeat each message with the credential that they were sent, and so end it with a word.
const protocolServers = `import asyncio, concurrent.futures, grpc, websockets

def talk(requests, context):
    key = dict(context.invocation_metadata())["authorization"]
    context.set_trailing_metadata([("seen", key)])
    for request in requests:
        yield request + b" " + key.encode()

async def echo(socket):
    async for message in socket:
        await socket.send(message + " " + (getattr(socket, "request_headers", None) or socket.request.headers)["Authorization"])

async def main():
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("S", {"Talk": grpc.stream_stream_rpc_method_handler(talk)})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    sockets = await websockets.serve(echo, "127.0.0.1", 0)
    print(port, sockets.sockets[0].getsockname()[1], "ready", flush=True)
    await asyncio.Future()

asyncio.run(main())
`

const protocolClients = `import asyncio, grpc, queue, sys, websockets

channel, turns = grpc.insecure_channel("127.0.0.1:" + sys.argv[1]), queue.Queue()
call = channel.stream_stream("/S/Talk")(iter(turns.get, None))
for word in b"one", b"two":
    turns.put(word)
    print(next(call).decode())
turns.put(None)
print(list(call), dict(call.trailing_metadata())["seen"])
for method in "/S/Absent", "/Other/Talk":
    try:
        channel.unary_unary(method)(b"")
    except grpc.RpcError as error:
        print(error.code().name)

async def main():
    async with websockets.connect("ws://127.0.0.1:" + sys.argv[2] + "/both") as socket:
        for word in "three", "x" * 70000:
            await socket.send(word)
            print((await socket.recv()).lstrip("x"))
    try:
        await websockets.connect("ws://127.0.0.1:" + sys.argv[2] + "/read")
    except websockets.InvalidHandshake as error:
        print(str(error).split()[-1])

asyncio.run(main())
`

func TestGRPCAndWebSocketsPassAnInterceptedHost(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		servers := w.Daemon(`exec python3 -c "$1"`, protocolServers)
		servers.Prints("ready")
		ports := strings.Fields(servers.Stdout.String())
		w.Write("home/key", harness.APIKey)
		const table = "[profile.default.gateway.api.%s]\nupstream = \"http://127.0.0.1:%s\"\nintercept = true\nkey_file = \"~/key\"\npaths = [%s]\n"
		w.ConfigureGateway(fmt.Sprintf(table+table, "rpc", ports[0], `"POST /S/*"`, "socket", ports[1], `"/both", "GET /read"`))
		harness.Equal(t, w.Sh(`qubicle run $L -- python3 -c "$@"`, protocolClients, ports[0], ports[1]),
			fmt.Sprintf("one %[1]s\ntwo %[1]s\n[] %[1]s\nUNIMPLEMENTED\nPERMISSION_DENIED\nthree %[1]s\n %[1]s\n403\n", masked))
	})
}
