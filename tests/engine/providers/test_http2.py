"""HTTP/2, which a provider speaks through the user's own client."""

from functools import partial

import h2.config
import h2.connection
import h2.events
import httpx
import trio

from terzetto import open_engine
from terzetto.providers import Compatible
from tests.engine.providers.simulated import AGENT, stream


async def test_streams_that_a_goaway_cuts_off_are_tried_again_on_a_new_connection(nursery):
    requests = []

    async def serve(socket):
        is_first, mine = not requests, []
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        peer.initiate_connection()
        async for data in socket:
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    requests.append(socket)
                    mine.append(event.stream_id)
                    if not is_first:
                        peer.send_headers(event.stream_id, [(":status", "200")])
                        peer.send_data(event.stream_id, stream(), end_stream=True)
            if is_first and len(mine) == 10:
                peer.close_connection(last_stream_id=sorted(mine)[4])
                await socket.send_all(peer.data_to_send())
                return
            await socket.send_all(peer.data_to_send())

    [listener] = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
    async with httpx.AsyncClient(http1=False, http2=True, trust_env=False) as client:
        async with open_engine(Compatible(url, client=client)) as engine:
            async with engine.map(AGENT, ["go"] * 10) as batch:
                results = [item.result async for item in batch]

    assert [result.text for result in results] == ["ok"] * 10
    assert requests.count(requests[0]) == 10
    assert len(requests) == 20
