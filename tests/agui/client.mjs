// One HttpAgent of npm's @ag-ui/client. Each line of input is a command for one run, and gets one line of output.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent(JSON.parse(process.argv[2]));
let warnings;
console.warn = (...said) => warnings.push(said.join(" "));
console.error = () => {};

for await (const line of createInterface({ input: process.stdin })) {
  const { add, state, dropAt, ...parameters } = JSON.parse(line);
  const events = [];
  let error = null;
  warnings = [];
  agent.addMessages(add);
  if (state) agent.setState(state);
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === dropAt) agent.abortRun();
  };
  await agent.runAgent(parameters, { onEvent }).catch((thrown) => (error = String(thrown)));
  console.log(JSON.stringify({ events, error, warnings, messages: agent.messages, state: agent.state }));
}
