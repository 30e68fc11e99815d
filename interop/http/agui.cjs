// Drives @ag-ui/client: node agui.cjs NPM_FOLDER URL TOKEN approve|reject
// It answers each front-end call and interrupt, and prints every run's raw stream and events, and the final messages.
const [folder, url, token, verdict] = process.argv.slice(2);
const { HttpAgent } = require(require.resolve("@ag-ui/client", { paths: [folder] }));

const tools = [{ name: "pick_colour", description: "Asks for a colour", parameters: { type: "object" } }];
const captures = [];
const capturing = async (...request) => {
  const response = await fetch(...request);
  captures.push(response.clone().text());
  return response;
};

async function main() {
  const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` }, fetch: capturing });
  const runs = [];
  let results = 0;
  for (const words of ["Go.", "Again."]) {
    agent.addMessage({ id: `user-${runs.length}`, role: "user", content: words });
    for (let resume, waiting = true; waiting; ) {
      const events = [];
      await agent.runAgent({ tools, resume }, { onEvent: ({ event }) => void events.push(event) });
      runs.push(events);
      const { interrupts, pendingToolCallIds = [] } = events.at(-1).outcome ?? {};
      const payload = { approved: verdict === "approve" };
      resume = interrupts?.map(({ id }) => ({ interruptId: id, status: "resolved", payload }));
      for (const toolCallId of pendingToolCallIds) {
        results += 1;
        agent.addMessage({ id: `result-${results}`, role: "tool", toolCallId, content: `teal ${results}` });
      }
      waiting = resume || pendingToolCallIds.length > 0;
    }
  }
  console.log(JSON.stringify({ runs, messages: agent.messages, captures: await Promise.all(captures) }));
}

main();
