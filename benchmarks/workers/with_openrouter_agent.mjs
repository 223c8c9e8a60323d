// The same trial as meter.py and on_asyncio.py make, for the engine that runs on Node.
import { readFileSync } from "node:fs";
import { OpenRouter, callModel, stepCountIs, tool } from "@openrouter/agent";
import { z } from "zod";

const HEARTBEAT_MS = 10;
const job = JSON.parse(process.argv[2]);
const client = new OpenRouter({ apiKey: "unused", serverURL: job.url });
let done = { calls: 0, characters: 0 };

const add = tool({
  name: "add",
  description: "Add two numbers.",
  inputSchema: z.object({ a: z.number().int(), b: z.number().int() }),
  execute: async ({ a, b }) => {
    done.calls += 1;
    return a + b;
  },
});
const delegate = tool({
  name: "delegate",
  description: "Hand a job to a subagent.",
  inputSchema: z.object({ prompt: z.string() }),
  execute: ({ prompt }) => stream(add, prompt),
});

async function stream(offered, input) {
  const result = callModel(client, { model: "bench", input, tools: [offered], stopWhen: stepCountIs(1e6) });
  for await (const delta of result.getTextStream()) done.characters += delta.length;
  return result.getText();
}

const converse = (prompt) => stream(job.delegates ? delegate : add, prompt);
const cpuSeconds = () => (({ user, system }) => (user + system) / 1e6)(process.cpuUsage());
const megabytes = (name) => readFileSync("/proc/self/status", "utf8").match(`${name}:\\s+(\\d+)`)[1] / 1024;

const lateness = [];
function beat() {
  const due = performance.now() + HEARTBEAT_MS;
  setTimeout(() => {
    lateness.push(Math.max(performance.now() - due, 0) / 1000);
    beat();
  }, HEARTBEAT_MS).unref();
}

const ready = cpuSeconds();
await converse(job.warm_up);
const first_answer = cpuSeconds();
done = { calls: 0, characters: 0 };

const before = { memory: megabytes("VmRSS"), wall: performance.now(), cpu: cpuSeconds() };
if (job.heartbeat) beat();
await Promise.all(Array.from({ length: job.agents }, () => converse(job.prompt)));
const cpu = cpuSeconds() - before.cpu;
const wall = (performance.now() - before.wall) / 1000;
const memory = megabytes("VmHWM") - before.memory;

const { version } = JSON.parse(readFileSync(new URL("node_modules/@openrouter/agent/package.json", import.meta.url)));
console.log(JSON.stringify({ version, done, lateness, ready, first_answer, cpu, wall, memory }));
