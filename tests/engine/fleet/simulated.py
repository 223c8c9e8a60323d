"""A fleet under trio's mock clock. The workers' side is real, and only Temporal is stood in for."""

import contextlib

import trio

from terzetto import TerzettoError
from terzetto.fleet import Fleet, RunFailed, Temporal
from terzetto.fleet.shift import Service, Shift
from terzetto.fleet.tails import Tails
from terzetto.scopes import open_background


class Workflow:
    def __init__(self):
        self.is_woken, self.is_cancelled = True, False
        self.shift = self.failure = None
        self.ended = trio.Event()


class SimulatedTemporal(Temporal):
    """Every engine that is opened with it shares its workflows. `serve` makes one of them the worker."""

    def __init__(self):
        super().__init__("nowhere")
        self.workflows = {}

    @contextlib.asynccontextmanager
    async def _open(self, host, keeper):
        async with open_background() as nursery:
            tails, reading = Tails(keeper.store), trio.CancelScope(shield=True)
            nursery.start_soon(tails.serve, reading)
            try:
                yield Fleet(self, tails, host, keeper, self.queue)
            finally:
                reading.cancel()

    def serve(self, nursery, engine, agents, context):
        self._nursery = nursery
        self._service = Service(engine.fleet, {agent.name: agent for agent in agents}, context, grace=60)

    def hand_over(self, choice):
        if shifts := [it.shift for it in self.workflows.values() if it.shift]:
            shifts[choice % len(shifts)].hand_over()

    async def _run(self, id, workflow):
        while workflow.is_woken and not workflow.is_cancelled:
            workflow.is_woken, workflow.failure = False, None
            workflow.shift = Shift(self._service, id, lambda _: None)
            try:
                workflow.is_woken = await workflow.shift.run() or workflow.is_woken
            except TerzettoError as error:
                workflow.failure = RunFailed(str(error), type(error).__name__)
            workflow.shift = None
        workflow.ended.set()

    async def wake(self, queue, id):
        if id not in self.workflows or self.workflows[id].ended.is_set():
            self.workflows[id] = Workflow()
            self._nursery.start_soon(self._run, id, self.workflows[id])
        self.workflows[id].is_woken = True

    async def wait(self, queue, id):
        workflow = self.workflows[id]
        await workflow.ended.wait()
        if workflow.failure:
            raise workflow.failure
        return workflow.is_cancelled

    async def cancel(self, queue, id):
        if (workflow := self.workflows.get(id)) and not workflow.ended.is_set():
            workflow.is_cancelled = True
            if workflow.shift:
                workflow.shift.cancel()
            await workflow.ended.wait()
