"""The engines that are measured, and the environment of its own that each peer lives in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

from attrs import frozen

PEERS = Path(os.environ.get("TERZETTO_TEST_CACHE", "~/.cache/terzetto")).expanduser() / "peers"


@frozen
class Contender:
    """`packages` are installed at their newest. Without any, the worker runs in this environment."""

    name: str
    worker: str
    kind: Literal["ours", "floor", "python", "node"]
    packages: tuple[str, ...] = ()

    @property
    def home(self) -> Path:
        return PEERS / self.name

    def install(self, *, update: bool) -> None:
        if not self.packages:
            return
        installed = self.home / "installed"
        if update or not installed.exists():
            print(f"installing {self.name} into {self.home}", file=sys.stderr)
            self.home.mkdir(parents=True, exist_ok=True)
            for command in self._installation():
                subprocess.run(command, check=True, stdout=sys.stderr)
            installed.touch()
        if self.kind == "node":
            # Node looks for packages beside the script.
            shutil.copy(Path(__file__).parent / "workers" / self.worker, self.home)

    def _installation(self) -> list[list[str | Path]]:
        if self.kind == "node":
            return [["npm", "install", "--prefix", self.home, *[f"{name}@latest" for name in self.packages]]]
        uv = os.environ.get("UV", "uv")
        install = [uv, "pip", "install", "--quiet", "--upgrade", "--compile-bytecode"]
        return [
            [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, self.home],
            [*install, "--python", self.home, *self.packages],
        ]

    @property
    def command(self) -> list[str | Path]:
        if self.kind == "node":
            return ["node", self.home / self.worker]
        python = self.home / "bin" / "python" if self.packages else sys.executable
        return [python, "-m", f"benchmarks.workers.{self.worker}"]


TERZETTO = Contender("terzetto", "with_terzetto", "ours")
CONTENDERS = {
    contender.name: contender
    for contender in [
        TERZETTO,
        Contender("agno", "with_agno", "python", ("agno", "openai")),
        Contender("openai-agents", "with_openai_agents", "python", ("openai-agents",)),
        Contender("langgraph", "with_langgraph", "python", ("langgraph", "langchain", "langchain-openai")),
        Contender("pydantic-ai", "with_pydantic_ai", "python", ("pydantic-ai-slim[openai]",)),
        Contender("openrouter-agent", "with_openrouter_agent.mjs", "node", ("@openrouter/agent", "zod")),
        Contender("floor", "with_no_engine", "floor"),
    ]
}
