import { get } from "../api.js";
import { h } from "../dom.js";
import { link, listing, process, table, when } from "../parts.js";

export async function workers({ match }) {
  const { workers: rows, total } = await get("workers", { match });
  const none = "No worker is running, so no message is handled and no job fires.";
  const subtitle = "The live processes, and what each serves.";
  return listing({ title: "Workers", subtitle, none, match, rows, total, content: workerTable });
}

const links = (page, names) =>
  names.length
    ? h(
        "div.chips",
        names.map((one) => link(page, one)),
      )
    : h("span.zero", "none");

const workerTable = (rows) =>
  table(rows, (worker) => worker.id, [
    ["Worker", process, "lead"],
    ["Started", (worker) => when(worker.since), "moment"],
    ["Queues", (worker) => links("queue", worker.queues), "wide"],
    ["Jobs", (worker) => links("job", worker.jobs), "wide"],
  ]);
