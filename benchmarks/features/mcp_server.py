"""An MCP server on standard input and output, with as many tools as its argument says.

It is written out, since the SDK's takes longer to start than a trial does to run.
"""

import json
import os
import sys


def _listed(number: int) -> dict[str, object]:
    # No two schemas are alike, also across trials, so that no cache helps.
    properties = {
        "a": {"type": "integer", "description": f"The first number of {number} in {os.getpid()}."},
        "b": {"type": "integer", "minimum": 0},
        "rounding": {"type": "string", "enum": ["up", "down"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": properties, "required": ["a", "b"]}
    return {"name": f"add{number or ''}", "description": "Add two numbers.", "inputSchema": schema}


def _outcome(method: str, params: dict) -> dict[str, object]:
    match method:
        case "initialize":
            about = {"serverInfo": {"name": "sums", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": about | {"protocolVersion": params["protocolVersion"]}}
        case "tools/list":
            return {"result": {"tools": [_listed(number) for number in range(int(sys.argv[1]))]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": str(sum(params["arguments"].values()))}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            outcome = _outcome(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
